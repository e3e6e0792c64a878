#include "server/cluster/served_model.h"

#include <algorithm>
#include <cmath>

#include "common/base/limits.h"
#include "common/topology/approximations.h"

namespace tessera::server {

v1::ModelInfo AsServed(v1::ModelInfo model, const ClusterOptions& options,
                       const MemoryLimit& memory) {
  model.set_name(options.files.DisplayName());
  model.set_random_weights(options.files.random_weights);
  model.set_takes_loras(!options.files.lora_dir.empty());
  model.set_takes_embeddings(model.takes_embeddings() && !options.embedding_dir.empty());
  for (const std::string& choice : Approximations(options.layout, options.precision.quantize))
    model.mutable_defaults()->add_approximations(choice);
  if (options.files.random_weights)
    model.mutable_defaults()->add_approximations("random-weights=true");
  v1::Limits& limits = *model.mutable_limits();
  limits.set_max_prompt_bytes(kMaxPromptBytes);
  limits.set_max_request_bytes(kMaxRequestBytes);
  limits.set_max_streams(options.limits.streams);
  if (model.task() == v1::TASK_TEXT) return model;

  limits.set_max_side(kMaxSide);
  limits.set_max_pixels(options.limits.pixels);
  limits.set_max_steps(std::min(limits.max_steps(), options.limits.steps));
  limits.set_max_guidance(kMaxGuidance);
  limits.set_max_count(options.limits.count);
  limits.set_max_upload_pixels(kMaxUploadPixels);
  limits.set_max_loras(kMaxLoras);
  const Layout& layout = options.layout;
  if (layout.mesh.pipeline * layout.mesh.bands() > 1 || layout.shard_weights)
    limits.set_max_cache_interval(1);
  if (!layout.can_skip_segments()) limits.set_max_cache_threshold(0);
  v1::Settings& defaults = *model.mutable_defaults();
  defaults.set_steps(std::min(defaults.steps(), limits.max_steps()));
  const auto side = static_cast<int32_t>(std::sqrt(limits.max_pixels()));
  if (defaults.width() > side) {
    defaults.set_width(side - side % limits.size_multiple());
    defaults.set_height(defaults.width());
  }
  if (model.task() == v1::TASK_VIDEO) {
    limits.set_max_clip_pixels(kMaxVideoPixels);
    limits.set_max_frames(options.limits.frames -
                          (options.limits.frames - 1) % limits.frame_multiple());
    defaults.set_frames(std::min(defaults.frames(), limits.max_frames()));
  }
  limits.set_max_pixels_in_memory(memory.MostPixels(model));
  return model;
}

}  // namespace tessera::server
