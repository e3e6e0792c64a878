#include "worker/engine/inspection.h"

#include <algorithm>
#include <stdexcept>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/text.h"
#include "worker/engine/device.h"
#include "worker/engine/guarded.h"
#include "worker/tasks/lora_library.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

absl::StatusOr<ModelShape> DescribeShape(ModelFiles files) {
  files.random_weights = true;
  ModelShape structure;
  const absl::Status status = Guarded([&] {
    const tasks::ModelSpec model = tasks::OpenModel(files);
    if (!model.decoder) {
      throw std::invalid_argument(
          "the planner covers images and videos; for a text model, name a layout with replica, "
          "pipeline or tensor");
    }
    const tasks::ImageSettings& defaults = model.description.defaults;
    structure = {.denoiser = static_cast<const NetworkShape&>(model.backbone.network),
                 .decoder = static_cast<const NetworkShape&>(model.decoder->network),
                 .size_multiple = model.description.size_multiple,
                 .default_size = {defaults.height, defaults.width},
                 .default_frames = std::max(1, defaults.frames),
                 .default_steps = defaults.steps,
                 .gpu_memory_bytes = GpuMemoryBytes()};
    for (const auto& [component, part] : model.parts) {
      const int64_t parameters = weights::ParametersOf(part.shapes);
      if (component.starts_with("text_encoder")) structure.text_parameters += parameters;
      if (component.starts_with("controlnet")) structure.control_parameters += parameters;
      if (component == "vae")
        structure.encoder_parameters = parameters - structure.decoder.parameters();
    }
  });
  if (!status.ok()) return status;
  return structure;
}

absl::StatusOr<std::string> CheckModel(const ModelFiles& files, bool prefer_fp16) {
  std::string report;
  const auto add = [&](const std::string& label, const std::string& finding) {
    absl::StrAppendFormat(&report, "%-16s %s\n", label, OneLine(finding));
  };
  const absl::Status status = Guarded([&] {
    const tasks::ModelSpec model = tasks::OpenModel(files, prefer_fp16);
    const tasks::ModelDescription& description = model.description;
    add("model", files.DisplayName() + ", a " + description.pipeline +
                     (description.needs_mask ? " that only inpaints" : ""));
    for (const auto& [component, part] : model.parts) {
      const int64_t parameters = weights::ParametersOf(part.shapes);
      add(component,
          absl::StrFormat("%.1f M parameters (%d) from %s", static_cast<double>(parameters) / 1e6,
                          parameters, part.weights->origin()));
    }
    if (description.product == tasks::Product::kText)
      return add("context", absl::StrFormat("%d tokens", description.context_tokens));
    const tasks::ImageSettings& defaults = description.defaults;
    add("defaults",
        absl::StrFormat("%dx%d%s, %d steps of %s, guidance %g", defaults.width, defaults.height,
                        defaults.frames > 0 ? absl::StrFormat(", %d frames", defaults.frames) : "",
                        defaults.steps, defaults.scheduler, defaults.guidance));
    add("prediction", model.prediction);
    add("schedulers", absl::StrJoin(description.schedulers, " "));
    if (files.lora_dir.empty()) return;
    tasks::LoraLibrary loras(files.lora_dir, model.lora_targets);
    for (const std::string& name : loras.Names()) {
      const absl::StatusOr<tasks::LoraStack> stack = loras.Stack({{name}});
      const auto component = [](std::string* out, const auto& entry) { out->append(entry.first); };
      add("lora " + name, stack.ok() ? "adapts " + absl::StrJoin(stack->adapters, ", ", component)
                                     : absl::StrCat("CANNOT BE USED: ", stack.status().message()));
    }
  });
  if (!status.ok()) return status;
  return report;
}

}  // namespace tessera::engine
