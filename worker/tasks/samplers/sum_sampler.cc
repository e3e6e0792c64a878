#include "worker/tasks/samplers/sum_sampler.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

namespace tessera::tasks {
namespace {

// The recent values of one kind that a run's steps weigh.
class SumTerms {
 public:
  SumTerms(const std::vector<SumStep>& steps, SumStep::Weights SumStep::*kind) {
    for (const SumStep& step : steps) {
      for (size_t age = depth_; age < (step.*kind).size(); ++age) {
        if ((step.*kind)[age] != 0) depth_ = age + 1;
      }
    }
  }

  // Adds the terms to `sum`, which may be undefined, and keeps `newest` if later steps need it.
  void AddTo(at::Tensor& sum, const at::Tensor& newest, const SumStep::Weights& weights) {
    values_.push_front(newest);
    for (size_t age = 0; age < depth_; ++age) {
      if (weights[age] == 0) continue;
      sum =
          sum.defined() ? sum.add_(values_.at(age), weights[age]) : values_.at(age) * weights[age];
    }
    if (values_.size() >= depth_) values_.pop_back();
  }

  size_t depth() const { return depth_; }

 private:
  size_t depth_ = 0;
  std::deque<at::Tensor> values_;
};

class SumSampler final : public PathSampler {
 public:
  SumSampler(SamplerPath path, std::vector<SumStep> steps)
      : PathSampler(std::move(path)),
        steps_(std::move(steps)),
        latents_(steps_, &SumStep::latents),
        estimates_(steps_, &SumStep::estimates),
        slopes_(steps_, &SumStep::slopes),
        noises_(steps_, &SumStep::noises),
        is_one_kernel_(latents_.depth() <= 1 && estimates_.depth() <= 2 && slopes_.depth() <= 1 &&
                       std::ranges::none_of(steps_, &SumStep::draws_noise)) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource& noise) override {
    const SumStep& weights = steps_.at(step);
    const at::Tensor estimate = Estimate(latents, prediction, step);
    at::Tensor next;
    latents_.AddTo(next, latents_.depth() > 1 ? latents.clone() : latents, weights.latents);
    estimates_.AddTo(next, estimate, weights.estimates);
    if (slopes_.depth() > 0) {
      slopes_.AddTo(next, latents.sub(estimate, level(step).signal).div_(level(step).noise),
                    weights.slopes);
    }
    if (weights.draws_noise) noises_.AddTo(next, noise(), weights.noises);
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
