#include "worker/tasks/samplers/sum_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace tessera::tasks {
namespace {

// The recent values of one kind that a run's steps weigh. The history has them from `first` on.
class SumTerms {
 public:
  SumTerms(const std::vector<SumStep>& steps, SumStep::Weights SumStep::*kind, size_t first)
      : first_(first) {
    for (const SumStep& step : steps) {
      for (size_t age = depth_; age < (step.*kind).size(); ++age) {
        if ((step.*kind)[age] != 0) depth_ = age + 1;
      }
    }
  }

  // Adds the terms to `sum`, which may be undefined, and keeps `newest` if later steps need it.
  void AddTo(at::Tensor& sum, const at::Tensor& newest, const SumStep::Weights& weights,
             SamplerHistory& history) const {
    const std::span earlier = std::span(history).subspan(first_, end() - first_);
    for (size_t age = 0; age < depth_; ++age) {
      if (weights[age] == 0) continue;
      const at::Tensor& value = age == 0 ? newest : earlier[age - 1];
      sum = sum.defined() ? sum.add_(value, weights[age]) : value * weights[age];
    }
    PushNewest(earlier, newest);
  }

  size_t depth() const { return depth_; }
  size_t end() const { return first_ + (depth_ == 0 ? 0 : depth_ - 1); }

 private:
  size_t first_;
  size_t depth_ = 0;
};

class SumSampler final : public PathSampler {
 public:
  SumSampler(SamplerPath path, std::vector<SumStep> steps)
      : PathSampler(std::move(path)),
        steps_(std::move(steps)),
        latents_(steps_, &SumStep::latents, 0),
        estimates_(steps_, &SumStep::estimates, latents_.end()),
        slopes_(steps_, &SumStep::slopes, estimates_.end()),
        noises_(steps_, &SumStep::noises, slopes_.end()),
        is_one_kernel_(latents_.depth() <= 1 && estimates_.depth() <= 2 && slopes_.depth() <= 1 &&
                       std::ranges::none_of(steps_, &SumStep::draws_noise)) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise, SamplerHistory& history) const override {
    history.resize(noises_.end());
    const SumStep& weights = steps_.at(step);
    const at::Tensor estimate = Estimate(latents, prediction, step);
    at::Tensor next;
    latents_.AddTo(next, latents_.depth() > 1 ? latents.clone() : latents, weights.latents,
                   history);
    estimates_.AddTo(next, estimate, weights.estimates, history);
    if (slopes_.depth() > 0) {
      slopes_.AddTo(next, latents.sub(estimate, level(step).signal).div_(level(step).noise),
                    weights.slopes, history);
    }
    if (weights.draws_noise) noises_.AddTo(next, noise(), weights.noises, history);
    return next;
  }

  std::optional<LinearStep> LinearStepAt(int step) const override {
    if (!is_one_kernel_) return std::nullopt;
    const SumStep& weights = steps_.at(step);
    const double slope = weights.slopes[0] / level(step).noise;
    const Blend next = Blend{.latents = weights.latents[0] + slope} +
                       EstimateBlend(step) * (weights.estimates[0] - slope * level(step).signal);
    return Linear(step, next, weights.estimates[1], /*draws_noise=*/false);
  }

 private:
  std::vector<SumStep> steps_;
  SumTerms latents_;
  SumTerms estimates_;
  SumTerms slopes_;
  SumTerms noises_;
  bool is_one_kernel_;  // Whose only extra term is the previous estimate.
};

}  // namespace

SamplerOr MakeSumSampler(SamplerPath path, std::vector<SumStep> steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const SumStep& step = steps[i];
    for (const SumStep::Weights& kind : {step.latents, step.estimates, step.slopes, step.noises}) {
      if (!std::isfinite(std::accumulate(kind.begin(), kind.end(), 0.0)))
        return RepeatedLevelError(path.timesteps[i]);
    }
  }
  return std::make_unique<SumSampler>(std::move(path), std::move(steps));
}

}  // namespace tessera::tasks
