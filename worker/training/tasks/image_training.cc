// A UNet learns to denoise its VAE's latents of the user's images.
#include <cmath>
#include <optional>

#include <absl/strings/match.h>
#include <c10/util/accumulate.h>

#include "worker/models/model_source.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/training/data/image_examples.h"
#include "worker/training/errors.h"
#include "worker/training/layers/new_weights.h"
#include "worker/training/layers/trained_stage.h"
#include "worker/training/random.h"
#include "worker/training/tasks/outputs.h"
#include "worker/training/tasks/training_task.h"
#include "worker/weights/folder_source.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;

// The product starts at zero, and the first factor with the variance that PEFT gives it.
Normal NewLoraFactor(const std::string& name, at::IntArrayRef shape) {
  if (name.ends_with(kLoraUp)) return {};
  return {.deviation = 1 / std::sqrt(3 * c10::multiply_integers(shape.slice(1)))};
}

at::Tensor TargetOf(tasks::Prediction prediction, tasks::NoiseLevel level, const at::Tensor& clean,
                    const at::Tensor& noise) {
  if (prediction == tasks::Prediction::kVelocity) return level.signal * noise - level.noise * clean;
  return prediction == tasks::Prediction::kEpsilon ? noise : clean;
}

class ImageTraining final : public TrainingTask {
 public:
  ImageTraining(const TrainingContext& context, const models::DiffusionModel& model)
      : options_(context.options),
        compute_(context.compute()),
        conditioning_(model.denoiser.conditioning),
        schedule_(model.scheduler),
        source_(models::OpenModelSource({.model = options_.files.model,
                                         .model_config = options_.files.model_config,
                                         .random_weights = true})),
        initial_(options_.lora.rank > 0 ? NewWeights(options_.seed, NewLoraFactor)
                                        : model.WeightsOf("unet")),
        examples_(OpenImageExamples(options_, model, compute_, context.groups.leads())),
        unet_(model.denoiser, model.denoiser.all(), {model.WeightsOf("unet"), compute_},
              {options_.lora, options_.recompute}, context.operations, parameters_) {}

  const std::vector<int>& buckets() const override { return examples_->buckets(); }
  uint64_t data_digest() const override { return examples_->digest(); }
  std::string prediction_type() const override {
    if (schedule_.prediction() == tasks::Prediction::kVelocity) return "v_prediction";
    return schedule_.prediction() == tasks::Prediction::kEpsilon ? "epsilon" : "sample";
  }
  const Parameters& parameters() const override { return parameters_; }
  const weights::Checkpoint& initial_weights() const override { return *initial_; }

  at::Tensor Forward(const MicroBatch& batch, const at::Tensor& /*input*/) override {
    Tensors timesteps, inputs, targets;
    std::map<std::string, Tensors> texts;
    int64_t serial = batch.first_serial;
    for (const int64_t index : batch.examples) {
      const at::Generator generator = GeneratorFor(options_.seed, Purpose::kExample, serial++);
      const bool has_caption = at::rand({}, generator).item<double>() >= options_.caption_dropout;
      const at::Tensor timestep = at::randint(schedule_.training_steps(), {1}, generator);
      const auto [mean, deviation, text] = examples_->Get(index, has_caption);
      const at::Tensor clean = mean + deviation * at::randn(mean.sizes(), generator);
      const at::Tensor noise = at::randn(mean.sizes(), generator);
      const tasks::NoiseLevel level = schedule_.LevelAt(timestep.item<int64_t>(), false);
      timesteps.push_back(timestep);
      inputs.push_back(level.Mix(clean, noise));
      targets.push_back(TargetOf(schedule_.prediction(), level, clean, noise));
      for (const auto& [name, tensor] : text) texts[name].push_back(tensor);
    }
    const auto upload = [&](const Tensors& rows, at::ScalarType dtype) {
      return kernels::Upload(at::cat(rows).to(dtype), compute_.device());
    };
    const at::ScalarType dtype = compute_.dtype().toScalarType();
    nn::Conditioning conditioning;
    for (const auto& [name, shape] : conditioning_)
      conditioning[name] = upload(texts.at(name), shape.is_fp32 ? at::kFloat : dtype);
    const at::Tensor prediction =
        unet_.Forward(upload(inputs, dtype), upload(timesteps, at::kFloat), conditioning);
    return at::mse_loss(prediction.to(at::kFloat), upload(targets, at::kFloat));
  }

  FileCopies CopiedFiles() const override {
    if (options_.lora.rank > 0) return {};
    const fs::path base = weights::Locate(options_.files.model);
    FileCopies copies = ModelFilesIn(base, "", /*with_weights=*/false);
    for (const std::string& component : source_->Index().Keys()) {
      if (component != fs::path(component).stem() || !fs::is_directory(base / component)) continue;
      copies.merge(ModelFilesIn(base, component, /*with_weights=*/component != "unet"));
    }
    return copies;
  }

  void Write(const weights::TensorMap& learned) const override {
    if (options_.lora.rank > 0) return WriteLora(options_, InDiffusersForm(learned, "unet."));
    WriteFolder(options_.out, CopiedFiles(), [&](const fs::path& folder) {
      WriteModelWeights(folder / "unet/diffusion_pytorch_model.safetensors",
                        InDiffusersForm(learned, ""));
    });
  }

 private:
  // There, some of the linear layers are 1x1 convolutions, and a convolution's second factor is.
  weights::TensorMap InDiffusersForm(const weights::TensorMap& learned,
                                     const std::string& prefix) const {
    const bool projects_linearly = source_->ReadConfig("unet").Get("use_linear_projection", false);
    weights::TensorMap stored;
    for (const auto& [name, tensor] : learned) {
      const bool is_convolution = absl::StrContains(name, "conv") ||
                                  (!projects_linearly && absl::StrContains(name, ".proj_"));
      stored[prefix + name] =
          is_convolution && tensor.dim() == 2 ? tensor.unsqueeze(2).unsqueeze(3) : tensor;
    }
    return stored;
  }

  const Options& options_;
  at::TensorOptions compute_;
  ConditioningShapes conditioning_;
  tasks::NoiseSchedule schedule_;
  std::unique_ptr<const weights::ModelSource> source_;  // For its configuration.
  models::CheckpointPtr initial_;
  std::unique_ptr<ImageExamples> examples_;
  Parameters parameters_;
  TrainedStage unet_;
};

}  // namespace

std::unique_ptr<TrainingTask> OpenImageTraining(const TrainingContext& context) {
  const Options& options = context.options;
  if (options.mesh.pipeline > 1 || options.text.is_new() || options.text.sequence) {
    Fail("pipeline=P, --width, --depth, --heads and --sequence are for GPT-2, which ",
         options.files.model, " is not");
  }
  const models::DiffusionModel model = models::OpenDiffusionModel(options.files);
  if (!model.reads_text() || model.only_inpaints() || model.denoiser_component != "unet") {
    Fail(options.files.model,
         ": only the text-to-image UNets of SD 1.x, SD 2.x and SDXL can be trained");
  }
  if (!model.guidance.cfg_above || tasks::IsEdm(model.scheduler)) {
    Fail(options.files.model,
         ": a model with a guidance embedding or an EDM noise schedule cannot be trained");
  }
  if (options.lora.rank == 0 && !options.out.empty() &&
      !fs::is_directory(weights::Locate(options.files.model))) {
    Fail(options.files.model, ": a full fine-tune needs a diffusers folder, whose other parts it ",
         "copies; from a single file, train a LoRA with --lora-rank");
  }
  return std::make_unique<ImageTraining>(context, model);
}

}  // namespace tessera::training
