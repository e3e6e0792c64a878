#include "worker/engine/inspection.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/text.h"
#include "worker/engine/device.h"
#include "worker/engine/guarded.h"
#include "worker/tasks/image_task.h"
#include "worker/tasks/lora_library.h"

namespace tessera::engine {

absl::StatusOr<ModelStructure> DescribeStructure(ModelFiles files) {
  files.random_weights = true;
  ModelStructure structure;
  const absl::Status status = Guarded([&] {
    const models::ImageModel model = models::OpenImageModel(files);
    const tasks::ImageSettings defaults = tasks::Describe(model).defaults;
    const models::Autoencoder& autoencoder = model.autoencoder;
    structure = {.denoiser = static_cast<const NetworkShape&>(model.denoiser),
                 .decoder = static_cast<const NetworkShape&>(autoencoder.decoder),
                 .text_parameters = model.text_parameters(),
                 .encoder_parameters = autoencoder.encoder ? autoencoder.encoder->parameters() : 0,
                 .decoder_overflows_fp16 = autoencoder.overflows_fp16,
                 .size_multiple = model.size_multiple,
                 .default_side = defaults.width,
                 .default_steps = defaults.steps,
                 .gpu_memory_bytes = GpuMemoryBytes()};
    for (const auto& [name, control] : model.controlnets) {
      structure.control_parameters +=
          control.hint_embedder.parameters() + control.network.parameters();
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
    const models::ImageModel model = models::OpenImageModel(files, prefer_fp16);
    const tasks::ModelDescription description = tasks::Describe(model);
    add("model", files.DisplayName() + ", a " + model.pipeline +
                     (description.needs_mask ? " that only inpaints" : ""));
    for (const auto& [component, part] : model.parts) {
      const int64_t parameters = weights::ParametersOf(part.shapes);
      add(component,
          absl::StrFormat("%.1f M parameters (%d) from %s", static_cast<double>(parameters) / 1e6,
                          parameters, part.weights->origin()));
    }
    const tasks::ImageSettings& defaults = description.defaults;
    add("defaults",
        absl::StrFormat("%dx%d, %d steps of %s, guidance %g", defaults.width, defaults.height,
                        defaults.steps, defaults.scheduler, defaults.guidance));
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
