#include "worker/engine/sample_spec.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "common/base/limits.h"

namespace tessera::engine {

JobSpec SampleSpec(const v1::ModelInfo& model, const Sample& sample) {
  constexpr char kPrompt[] = "a red boat drifts across a lake at dawn";
  if (sample.frames && model.task() != v1::TASK_VIDEO)
    throw std::invalid_argument("--frames: this model makes no videos");
  if (model.task() == v1::TASK_TEXT) {
    if (sample.size) throw std::invalid_argument("this model makes text, which has no size");
    v1::CompleteRequest request;
    request.set_prompt(kPrompt);
    request.set_seed(0);
    request.set_max_tokens(sample.steps);
    request.set_temperature(0);
    return ResolveRequest(request, model);
  }

  const v1::Settings& defaults = model.defaults();
  const Extent size = sample.size.value_or(Extent{defaults.height(), defaults.width()});
  const int frames = sample.frames.value_or(defaults.frames());
  absl::Status status = CheckSize(size, model.limits().size_multiple());
  if (status.ok() && frames > 0)
    status = CheckFrames(frames, size, model.limits().frame_multiple());
  if (!status.ok()) throw std::invalid_argument(std::string(status.message()));

  v1::GenerateRequest request;
  request.set_prompt(kPrompt);
  request.set_seed(0);
  request.set_height(static_cast<int32_t>(size.height));
  request.set_width(static_cast<int32_t>(size.width));
  request.set_frames(frames);
  request.set_steps(sample.steps);
  if (sample.guidance) request.set_guidance(*sample.guidance);
  // Others may take more steps than they are asked for.
  if (std::ranges::count(model.schedulers(), "euler") > 0) request.set_scheduler("euler");
  if (model.needs_mask()) {
    request.mutable_mask()->assign(size.pixels(), '\xFF');
    request.mutable_image()->assign(3 * size.pixels(), 0);
    request.set_strength(1);
  }
  return ResolveRequest(std::move(request), model);
}

}  // namespace tessera::engine
