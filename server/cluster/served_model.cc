#include "server/cluster/served_model.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/base/choices.h"
#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/topology/approximations.h"

namespace tessera::server {
namespace {

v1::ModelInfo WithServersLimits(v1::ModelInfo model, const ClusterOptions& options,
                                const MemoryLimit& memory) {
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
  // An elastic group has teams without bands.
  if (!layout.elastic && (layout.mesh.pipeline * layout.mesh.bands() > 1 || layout.shard_weights))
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

// Leaves the last name of each absolute path.
std::string WithoutFolders(const std::string& text) {
  std::vector<std::string> words = absl::StrSplit(text, ' ');
  for (std::string& word : words) {
    const size_t start = word.find_first_not_of("\"'`([");
    if (start == std::string::npos || word[start] != '/') continue;
    const size_t last = word.rfind('/', word.find_last_not_of('/'));
    if (last != std::string::npos) word.erase(start, last + 1 - start);
  }
  return absl::StrJoin(words, " ");
}

}  // namespace

void ServedModel::Learn(int group, const std::vector<worker::v1::Ready>& ranks,
                        const ClusterOptions& options) {
  step_times.clear();
  std::vector<TeamShape> shapes;
  for (const worker::v1::StepTime& time : ranks[0].step_times()) {
    shapes.push_back({time.cfg(), time.bands()});
    step_times.push_back({shapes.back(), time.fixed_seconds(), time.seconds_per_cost()});
  }
  std::vector<std::string> stage_shapes;
  for (const worker::v1::Ready& rank : ranks) {
    stage_shapes.push_back(rank.stage_shape());
    host_bytes = std::max(host_bytes, rank.host_bytes());
  }
  memory.Set(group, stage_shapes, shapes);
  workers_info = ranks[0].model();
  info = WithServersLimits(workers_info, options, memory);
  info->set_name(name);
  if (const auto dtype = kDtypes.find(ranks[0].dtype()); dtype != kDtypes.end())
    info->set_dtype(SpellDtype({dtype->second, options.precision.quantize}));
}

void ServedModel::AddTo(SchedulingInfo& scheduling, const JobSpec& spec,
                        const Layout& layout) const {
  scheduling.model = id;
  if (!spec.has_generate()) {
    scheduling.can_move = false;
    if (layout.elastic) scheduling.shapes = {TeamShape()};
    return;
  }
  const planner::JobShape job = ShapeOf(spec);
  scheduling.can_move = !job.caches_steps;
  if (layout.elastic) scheduling.shapes = memory.TeamsFor(job);
  if (job.text_chunks > 1) scheduling.held = scheduling.memory_cost() * memory.TextFactor(job);
}

absl::Status ServedModel::ErrorOf(const std::string& cause) const {
  constexpr size_t kMostBytes = 1000;  // A status travels in a header.
  std::string shown = cause;
  // The folder that the server knows goes first, since it may be relative or have spaces. A VAE or
  // a YAML file beside the model has its stem.
  const std::filesystem::path stem = std::filesystem::path(location).replace_extension();
  if (stem.parent_path().has_relative_path())
    absl::StrReplaceAll({{stem.string(), stem.filename().string()}}, &shown);
  return absl::FailedPreconditionError(
      absl::StrCat("model ", name, ": ", OneLine(WithoutFolders(shown).substr(0, kMostBytes))));
}

}  // namespace tessera::server
