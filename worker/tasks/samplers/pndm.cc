// Liu et al. 2022: DDIM's step, along a prediction that Adams-Bashforth extrapolates from the last
// four. A run starts with three Runge-Kutta steps, or with skip_prk_steps with one of Heun's.
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/spacing.h"

namespace tessera::tasks {
namespace {

constexpr int kRungeKuttaSteps = 3;
constexpr int kRungeKuttaStages = 4;
constexpr int kRungeKuttaCalls = kRungeKuttaSteps * kRungeKuttaStages;
constexpr std::array<double, kRungeKuttaStages> kRungeKuttaWeights = {1. / 6, 1. / 3, 1. / 3,
                                                                      1. / 6};
// For each order, the weights of the predictions from the newest back.
constexpr std::array<std::array<double, 4>, 4> kAdamsBashforth = {{
    {1},
    {3. / 2, -1. / 2},
    {23. / 12, -16. / 12, 5. / 12},
    {55. / 24, -59. / 24, 37. / 24, -9. / 24},
}};

struct PndmMove {
  NoiseLevel from;
  NoiseLevel to;
};

class PndmSampler final : public PathSampler {
 public:
  PndmSampler(SamplerPath path, std::vector<PndmMove> moves, bool runge_kutta)
      : PathSampler(std::move(path)), moves_(std::move(moves)), runge_kutta_(runge_kutta) {}

  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const NoiseSource&, SamplerHistory& history) const override {
    history.resize(kStageSum + 1);
    if (runge_kutta_ && step < kRungeKuttaCalls)
      return RungeKutta(latents, prediction, step, history);
    if (step == 0) history[kStart] = latents.clone();
    const std::span recent = Predictions(history);
    if (step == 1) return Move(history[kStart], (prediction + recent[0]) / 2, step);
    PushNewest(recent, prediction.clone());
    const int64_t order = std::ranges::count_if(recent, &at::Tensor::defined);
    const auto& weights = kAdamsBashforth[order - 1];
    at::Tensor blend = recent[0] * weights[0];
    for (int64_t age = 1; age < order; ++age) blend.add_(recent[age], weights[age]);
    return Move(latents, blend, step);
  }

 private:
  // The history has the recent predictions, and then of a step that takes several calls its first
  // latents and the sum of its stages.
  static constexpr size_t kStart = kAdamsBashforth.size();
  static constexpr size_t kStageSum = kStart + 1;

  static std::span<at::Tensor> Predictions(SamplerHistory& history) {
    return std::span(history).first(kStart);
  }

  at::Tensor RungeKutta(const at::Tensor& latents, const at::Tensor& prediction, int step,
                        SamplerHistory& history) const {
    const int stage = step % kRungeKuttaStages;
    at::Tensor& sum = history[kStageSum];
    if (stage == 0) {
      PushNewest(Predictions(history), prediction.clone());
      history[kStart] = latents.clone();
      sum = at::zeros_like(prediction);
    }
    sum = sum.add(prediction, kRungeKuttaWeights[stage]);
    return Move(history[kStart], stage + 1 == kRungeKuttaStages ? sum : prediction, step);
  }

  at::Tensor Move(const at::Tensor& latents, const at::Tensor& prediction, int step) const {
    const auto& [from, to] = moves_.at(step);
    return to.Mix(from.CleanPart(latents, prediction, prediction_kind()),
                  from.NoisePart(latents, prediction, prediction_kind()));
  }

  std::vector<PndmMove> moves_;
  bool runge_kutta_;
};

// The timestep of each call of the denoiser.
std::vector<float> PndmCalls(std::vector<float> timesteps, int64_t stride, bool runge_kutta) {
  if (!runge_kutta) {
    if (timesteps.size() > 1) timesteps.insert(timesteps.begin() + 1, timesteps[1]);
    return timesteps;
  }
  const int64_t half = stride / 2;
  std::vector<float> calls;
  for (int i = 0; i < kRungeKuttaSteps; ++i) {
    const float middle = timesteps[i + 1] + static_cast<float>(half);
    calls.insert(calls.end(), {timesteps[i], middle, middle, timesteps[i + 1]});
  }
  calls.insert(calls.end(), timesteps.begin() + kRungeKuttaSteps, timesteps.end());
  return calls;
}

// The timesteps between which `step` moves. As in diffusers, the starting method is laid over
// whichever calls strength leaves, and Runge-Kutta still sets out from those of a whole run.
std::pair<int64_t, int64_t> PndmEnds(const std::vector<float>& calls, int64_t skipped, int64_t step,
                                     int64_t stride, bool runge_kutta) {
  const auto timestep = static_cast<int64_t>(calls[skipped + step]);
  if (runge_kutta && step < kRungeKuttaCalls) {
    return {static_cast<int64_t>(calls[step - step % kRungeKuttaStages]),
            step % 2 == 0 ? timestep - stride / 2 : timestep};
  }
  if (step == 1) return {timestep + stride, timestep};
  return {timestep, timestep - stride};
}

}  // namespace

SamplerFactory ReadPndm(const weights::Config& config) {
  config.Choice("prediction_type", {"epsilon", "v_prediction"});
  const NoiseSchedule schedule(WithoutKeys(config, {"rescale_betas_zero_snr"}));
  const TimestepSpacing spacing(config, "leading");
  const bool ends_clean = ReadFlag(config, "set_alpha_to_one", false);
  const bool runge_kutta = !ReadFlag(config, "skip_prk_steps", false);
  return [=](const SamplerRun& run) -> SamplerOr {
    if (runge_kutta && run.steps <= kRungeKuttaSteps) {
      return absl::InvalidArgumentError("takes at least 4 steps without skip_prk_steps");
    }
    const int64_t stride = schedule.training_steps() / run.steps;
    const std::vector<float> calls =
        PndmCalls(spacing.As(run.spacing).Whole(run.steps), stride, runge_kutta);
    auto path = schedule.PathThrough(std::span(calls).subspan(run.skipped), std::nullopt);
    if (!path.ok()) return path.status();
    std::vector<PndmMove> moves;
    for (int64_t step = 0; step < std::ssize(path->timesteps); ++step) {
      const auto [from, to] = PndmEnds(calls, run.skipped, step, stride, runge_kutta);
      if (absl::Status status = schedule.CheckTimestep(from); !status.ok()) return status;
      moves.push_back({schedule.LevelAt(from, ends_clean), schedule.LevelAt(to, ends_clean)});
    }
    return std::make_unique<PndmSampler>(*std::move(path), std::move(moves), runge_kutta);
  };
}

}  // namespace tessera::tasks
