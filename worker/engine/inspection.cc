#include "worker/engine/inspection.h"

#include <algorithm>
#include <stdexcept>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/text.h"
#include "common/model_files/lora_folder.h"
#include "common/topology/planner/step_times.h"
#include "worker/engine/device.h"
#include "worker/engine/guarded.h"
#include "worker/engine/model_choices.h"
#include "worker/nn/dtypes.h"
#include "worker/parallel/meta_counter.h"
#include "worker/tasks/lora_library.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

namespace {

tasks::ModelSpec OpenWithoutWeights(ModelFiles files) {
  files.random_weights = true;
  tasks::ModelSpec model = tasks::OpenModel(files);
  if (model.decoder) return model;
  throw std::invalid_argument(
      "the planner covers images and videos; for a text model, give the server --devices, or a "
      "layout with replica, pipeline or tensor");
}

ModelShape ShapeOfModel(const tasks::ModelSpec& model, at::ScalarType dtype) {
  const v1::Settings& defaults = model.info.defaults();
  ModelShape shape = {
      .denoiser = static_cast<const NetworkShape&>(model.backbone().network),
      .decoder = static_cast<const NetworkShape&>(model.decoder->network),
      .size_multiple = model.info.limits().size_multiple(),
      .default_size = {defaults.height(), defaults.width()},
      .default_frames = std::max(1, defaults.frames()),
      .default_steps = defaults.steps(),
      .branches =
          model.info.has_cfg_above() && defaults.guidance() > model.info.cfg_above() ? 2 : 1};
  for (const auto& [component, part] : model.parts) {
    const int64_t parameters = weights::ParametersOf(part.shapes);
    if (models::EncodesPrompts(component) || component.starts_with("refiner text_encoder"))
      shape.text_parameters += parameters;
    // A refiner is counted whole, though the ranks may split it.
    if (component.starts_with("controlnet") || component == "refiner unet")
      shape.control_parameters += parameters;
    if (component == "vae") shape.encoder_parameters = parameters - shape.decoder.parameters();
  }
  shape.offloadable_parameters = (TaskWeightBytes(model, dtype, /*text_on_host=*/false) -
                                  TaskWeightBytes(model, dtype, /*text_on_host=*/true)) /
                                 static_cast<int64_t>(at::elementSize(dtype));
  return shape;
}

// Asking for the GPUs starts the driver.
ModelShape WithGpus(ModelShape shape) {
  shape.gpu_memory_bytes = GpuMemoryBytes();
  return shape;
}

}  // namespace

std::vector<StepTime> StepTimesOf(const Setup& setup, const tasks::ModelSpec& model) {
  const planner::Hardware hardware = planner::TypicalHardware(setup.device, setup.threads);
  const at::ScalarType dtype = nn::ScalarTypeOf(setup.dtype);
  if (!model.decoder) {
    const auto bytes_each = static_cast<int64_t>(at::elementSize(dtype));
    return {planner::ProjectTextStepTime(model.info.denoiser_parameters() * bytes_each, hardware)};
  }
  const ModelShape shape = ShapeOfModel(model, dtype);
  parallel::MetaCounter counter(model.backbone().network, model.decoder->network);
  return planner::ProjectStepTimes(shape, setup.layout,
                                   {.image = shape.default_size,
                                    .steps = shape.default_steps,
                                    .precision = {setup.dtype, setup.quantize},
                                    .frames = shape.default_frames},
                                   hardware, counter);
}

absl::StatusOr<ModelShape> DescribeShape(const ModelFiles& files) {
  ModelShape shape;
  const absl::Status status =
      Guarded([&] { shape = WithGpus(ShapeOfModel(OpenWithoutWeights(files), at::kFloat)); });
  if (!status.ok()) return status;
  return shape;
}

absl::StatusOr<planner::Answer> PlanLayouts(const ModelFiles& files, const planner::Query& query) {
  absl::StatusOr<planner::Answer> answer;
  const absl::Status status = Guarded([&] {
    const tasks::ModelSpec model = OpenWithoutWeights(files);
    parallel::MetaCounter counter(model.backbone().network, model.decoder->network);
    planner::Query settled = query;
    Dtype& dtype = settled.precision.dtype;
    dtype =
        WithModelsDtype({.dtype = dtype, .model_chooses_dtype = query.model_chooses_dtype}, model)
            .dtype;
    answer = planner::AnswerQuery(settled, WithGpus(ShapeOfModel(model, nn::ScalarTypeOf(dtype))),
                                  counter);
  });
  return status.ok() ? answer : status;
}

absl::StatusOr<std::string> CheckModel(const ModelFiles& files, bool prefer_fp16) {
  std::string report;
  const auto add = [&](const std::string& label, const std::string& finding) {
    absl::StrAppendFormat(&report, "%-16s %s\n", label, OneLine(finding));
  };
  const absl::Status status = Guarded([&] {
    const tasks::ModelSpec model = tasks::OpenModel(files, prefer_fp16);
    const v1::ModelInfo& info = model.info;
    add("model", files.DisplayName() + ", a " + info.pipeline() +
                     (info.needs_mask() ? " that only inpaints" : ""));
    for (const auto& [component, part] : model.parts) {
      const int64_t parameters = weights::ParametersOf(part.shapes);
      add(component,
          absl::StrFormat("%.1f M parameters (%d) from %s", static_cast<double>(parameters) / 1e6,
                          parameters, part.weights->origin()));
    }
    if (info.task() == v1::TASK_TEXT)
      return add("context", absl::StrFormat("%d tokens", info.limits().context_tokens()));
    const v1::Settings& defaults = info.defaults();
    add("defaults",
        absl::StrFormat(
            "%dx%d%s, %d steps of %s, guidance %g", defaults.width(), defaults.height(),
            defaults.frames() > 0 ? absl::StrFormat(", %d frames", defaults.frames()) : "",
            defaults.steps(), defaults.scheduler(), defaults.guidance()));
    add("prediction", model.prediction);
    add("schedulers", absl::StrJoin(info.schedulers(), " "));
    if (files.lora_dir.empty()) return;
    tasks::LoraLibrary loras(files.lora_dir, model.lora_targets);
    for (const std::string& name : ListLoras(files.lora_dir)) {
      v1::GenerateRequest request;
      request.add_loras()->set_name(name);
      const absl::StatusOr<tasks::LoraStack> stack = loras.Stack(request.loras());
      const auto component = [](std::string* out, const auto& entry) { out->append(entry.first); };
      add("lora " + name, stack.ok() ? "adapts " + absl::StrJoin(stack->adapters, ", ", component)
                                     : absl::StrCat("CANNOT BE USED: ", stack.status().message()));
    }
  });
  if (!status.ok()) return status;
  return report;
}

}  // namespace tessera::engine
