#include "worker/engine/sample_request.h"

#include <algorithm>
#include <stdexcept>

#include "common/base/limits.h"

namespace tessera::engine {

tasks::Request SampleRequest(const tasks::ModelDescription& model, int steps,
                             std::optional<Extent> size, std::optional<int> frames) {
  tasks::Request request = {.prompt = "a red boat drifts across a lake at dawn",
                            .text = {.max_tokens = steps}};
  if (frames && model.product != tasks::Product::kVideo)
    throw std::invalid_argument("--frames: this model makes no videos");
  if (model.product == tasks::Product::kText) {
    if (size) throw std::invalid_argument("this model makes text, which has no size");
    return request;
  }
  tasks::ImageSettings& settings = request.settings = model.defaults;
  const Extent image = size.value_or(Extent{settings.height, settings.width});
  settings.frames = frames.value_or(settings.frames);
  absl::Status status = CheckSize(image, model.size_multiple);
  if (status.ok() && settings.frames > 0)
    status = CheckFrames(settings.frames, image, model.frame_multiple);
  if (!status.ok()) throw std::invalid_argument(std::string(status.message()));
  settings.height = static_cast<int32_t>(image.height);
  settings.width = static_cast<int32_t>(image.width);
  settings.steps = steps;
  // Others may take more steps than they are asked for.
  if (std::ranges::count(model.schedulers, "euler") > 0) settings.scheduler = "euler";
  if (model.needs_mask) {
    request.mask.assign(image.pixels(), '\xFF');
    request.image.assign(3 * image.pixels(), 0);
  }
  return request;
}

}  // namespace tessera::engine
