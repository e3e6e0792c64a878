#include "worker/engine/model_fit.h"

#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "worker/comm/transports.h"
#include "worker/engine/model_choices.h"
#include "worker/engine/stage_shape.h"
#include "worker/nn/dtypes.h"
#include "worker/parallel/split_decoder.h"
#include "worker/tasks/diffusion_task.h"

namespace tessera::engine {
namespace {

// Adds what `build` makes on the meta device.
void AddSizesOf(const std::function<void()>& build, WeightStore::Sizes& sum) {
  weights::WeightCollector collector(at::kMeta, /*parks=*/true);
  build();
  const WeightStore::Sizes sizes = WeightStore::SizesOf(collector.sets());
  sum.device_bytes += sizes.device_bytes;
  sum.host_bytes += sizes.host_bytes;
}

}  // namespace

// Bands need the whole of a sequence in every step.
void CheckLayout(const tasks::ModelSpec& model, const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  if (model.info.task() != v1::TASK_TEXT || mesh.bands() == 1 || layout.elastic) return;
  Mesh instead = mesh;
  instead.tensor *= std::exchange(instead.patch, 1) * std::exchange(instead.sequence, 1);
  throw std::invalid_argument(
      absl::StrCat("--parallel ", mesh.ToString(),
                   ": a text grows by one token a step, which cannot be cut into bands; use ",
                   instead.ToString()));
}

// The weights and their spare copies must leave half of the device for all else.
bool MergesAdapters(const Setup& setup, const tasks::ModelSpec& model, bool has_fused_kernels,
                    int64_t free_bytes) {
  const Mesh& mesh = setup.layout.mesh;
  const int64_t bytes = model.backbone().network.parameters() / mesh.pipeline / mesh.tensor *
                        static_cast<int64_t>(at::elementSize(nn::ScalarTypeOf(setup.dtype)));
  return has_fused_kernels && !setup.files.lora_dir.empty() && !setup.layout.shard_weights &&
         4 * bytes <= free_bytes;
}

Backbones BuildBackbones(const Setup& setup, const tasks::ModelSpec& model, parallel::Links& links,
                         const parallel::SplitDenoiser::Options& options) {
  Backbones backbones;
  for (const auto& [name, backbone] : model.backbones) {
    parallel::SplitDenoiser::Options own = options;
    own.fp8_products = setup.quantize == Quantize::kFp8;
    own.typical_extent = model.typical_extent;
    if (name == model.main_backbone) {
      for (const auto& [control_name, control] : model.controls)
        own.controls.push_back({control_name, &control.network, control.weights});
    } else {
      own.merges_adapters = false;
      own.layout.partition = Layout().partition;
    }
    backbones.try_emplace(name, backbone.network, backbone.weights, links, own);
  }
  return backbones;
}

nn::Weights DecoderWeights(const tasks::ModelSpec& model, const at::TensorOptions& options) {
  return {model.decoder->weights,
          options.dtype(tasks::AutoencoderDtype(model.decoder_overflows_fp16, options))};
}

std::optional<planner::StageShape> ShapeOfBackbones(const tasks::ModelSpec& model,
                                                    const Backbones& backbones,
                                                    const at::TensorOptions& options,
                                                    bool has_fused_kernels) {
  if (!model.decoder) return std::nullopt;
  planner::StageShape shape =
      ShapeOfStage(model, backbones.at(model.main_backbone).range(), options, has_fused_kernels);
  for (const auto& [name, backbone] : model.backbones) {
    if (name == model.main_backbone) continue;
    shape.refiner_range = backbones.at(name).range();
    shape.refiner = static_cast<const NetworkShape&>(backbone.network);
  }
  return shape;
}

ModelFit FitModel(const Setup& setup, const tasks::ModelSpec& model, at::Device device,
                  bool has_fused_kernels, int64_t room_bytes) {
  const at::TensorOptions real = at::dtype(nn::ScalarTypeOf(setup.dtype)).device(device);
  const at::TensorOptions meta = real.device(at::kMeta);
  const Mesh& mesh = setup.layout.mesh;
  ModelFit fit = {.merges_adapters = MergesAdapters(setup, model, has_fused_kernels, room_bytes)};

  // The first rank of a tensor split has the most of every layer.
  const int stage = mesh.Locate(setup.rank % mesh.group_size()).pipeline;
  parallel::Links links(mesh, {.pipeline = stage}, comm::NullConnector(), nullptr);
  parallel::SplitDenoiser::Options options = {
      .layout = setup.layout, .tensor_options = meta, .merges_adapters = fit.merges_adapters};
  // Such cuts are known only once the default model is loaded, and its room is then found anew.
  if (options.layout.partition == "profile") options.layout.partition = Layout().partition;
  AddSizesOf(
      [&] {
        fit.shape = ShapeOfBackbones(model, BuildBackbones(setup, model, links, options), real,
                                     has_fused_kernels);
      },
      fit.sizes);

  const bool starts = stage == 0;
  if (starts && model.decoder && model.info.reads_text()) {
    fit.text_on_host =
        setup.text_encoders == TextEncoders::kHost ||
        (setup.text_encoders == TextEncoders::kAuto && !device.is_cpu() &&
         !HasRoomForTextEncoders(model, setup, *fit.shape, room_bytes - fit.sizes.device_bytes));
  }
  AddSizesOf(
      [&] {
        model.load_task(meta, starts, {fit.text_on_host});
        if (!model.decoder || stage + 1 < mesh.pipeline) return;
        const at::ScalarType dtype = tasks::AutoencoderDtype(model.decoder_overflows_fp16, real);
        const parallel::SplitDecoder decoder(model.decoder->network,
                                             {model.decoder->weights, meta.dtype(dtype)}, links);
      },
      fit.sizes);
  if (fit.sizes.device_bytes < room_bytes) return fit;
  throw std::invalid_argument(absl::StrFormat(
      "the model's weights take %.3g GB of a device that has %.3g GB free: split them with "
      "--parallel "
      "pipeline or tensor, or use --quantize fp8 or a larger --max-memory",
      static_cast<double>(fit.sizes.device_bytes) / 1e9, static_cast<double>(room_bytes) / 1e9));
}

}  // namespace tessera::engine
