#include "worker/engine/loaded_model.h"

#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/log.h"
#include "worker/engine/model_choices.h"
#include "worker/engine/stage_shape.h"
#include "worker/nn/dtypes.h"
#include "worker/tasks/diffusion_task.h"

namespace tessera::engine {

LoadedModel::LoadedModel(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
                         const Options& options)
    : teams_(teams),
      info_(model.info),
      dtype_(setup.dtype),
      tensors_(at::dtype(nn::ScalarTypeOf(setup.dtype)).device(teams.device().id())),
      has_fused_kernels_(options.has_fused_kernels),
      main_backbone_(model.main_backbone),
      networks_(LoadBackbones(setup, model, options.is_default)),
      shape_(ShapeOfModel(model)),
      task_(LoadTask(setup, model)),
      loras_(setup.files.lora_dir.empty() ? std::optional<tasks::LoraLibrary>()
                                          : std::make_optional<tasks::LoraLibrary>(
                                                setup.files.lora_dir, model.lora_targets)),
      runner_(teams, LoadDecoders(model), *task_, loras(), shape_, options.sinks) {}

int64_t LoadedModel::weight_bytes() const {
  const TeamNetworks& networks = networks_.front();
  int64_t bytes = task_->weight_bytes() + (networks.decoder ? networks.decoder->weight_bytes() : 0);
  for (const auto& [name, backbone] : networks.backbones) bytes += backbone.weight_bytes();
  return bytes;
}

// The weights and their spare copies must leave half of the device for all else.
bool LoadedModel::MergesAdapters(const Setup& setup, const tasks::ModelSpec& model) const {
  const Mesh& mesh = setup.layout.mesh;
  const int64_t bytes = model.backbone().network.parameters() / mesh.pipeline / mesh.tensor *
                        static_cast<int64_t>(tensors_.dtype().itemsize());
  return has_fused_kernels_ && !setup.files.lora_dir.empty() && !setup.layout.shard_weights &&
         4 * bytes <= teams_.device().free_bytes();
}

std::list<TeamNetworks> LoadedModel::LoadBackbones(const Setup& setup,
                                                   const tasks::ModelSpec& model,
                                                   bool is_default) const {
  CheckLayout(model, setup.layout);
  const bool merges_adapters = MergesAdapters(setup, model);
  std::list<TeamNetworks> networks;
  for (RankTeam& team : teams_.all()) {
    if (setup.layout.elastic && model.info.task() == v1::TASK_TEXT && team.team().size > 1)
      continue;
    TeamNetworks& own = networks.emplace_back(
        TeamNetworks{team, teams_.LayoutOf(team, model.backbone().network.patch_size > 0)});
    for (const auto& [name, backbone] : model.backbones) {
      parallel::SplitDenoiser::Options options = teams_.SplitOptions(team, own.layout);
      options.tensor_options = tensors_;
      options.fp8_products = setup.quantize == Quantize::kFp8;
      options.typical_extent = model.typical_extent;
      if (name == model.main_backbone) {
        options.merges_adapters = merges_adapters;
        for (const auto& [control_name, control] : model.controls)
          options.controls.push_back({control_name, &control.network, control.weights});
      }
      // Cuts that were given are those of the default model's main backbone.
      if (name != model.main_backbone || !is_default) options.layout.partition = Layout().partition;
      own.backbones.try_emplace(name, backbone.network, backbone.weights, team.links(own.layout),
                                options);
    }
  }
  return networks;
}

std::optional<planner::StageShape> LoadedModel::ShapeOfModel(const tasks::ModelSpec& model) const {
  if (!model.decoder) return std::nullopt;
  planner::StageShape shape = ShapeOfStage(model, main().range(), tensors_, has_fused_kernels_);
  for (const auto& [name, backbone] : model.backbones) {
    if (name == model.main_backbone) continue;
    shape.refiner_range = networks_.front().backbones.at(name).range();
    shape.refiner = static_cast<const NetworkShape&>(backbone.network);
  }
  return shape;
}

// Each rank decides for itself, which changes no result. A CPU has no other memory to turn to.
bool LoadedModel::KeepsTextOnHost(const Setup& setup, const tasks::ModelSpec& model) const {
  if (!model.decoder || !model.info.reads_text()) return false;
  if (setup.text_encoders != TextEncoders::kAuto) return setup.text_encoders == TextEncoders::kHost;
  Device& device = teams_.device();
  if (device.id().is_cpu()) return false;
  device.ReleaseCaches();  // What quantising has left there is free too.
  Setup narrowest = setup;
  narrowest.layout = networks_.back().layout;
  return !HasRoomForTextEncoders(model, narrowest, *shape_, device.free_bytes());
}

std::unique_ptr<tasks::Task> LoadedModel::LoadTask(const Setup& setup,
                                                   const tasks::ModelSpec& model) {
  const bool starts = networks_.front().backbones.at(main_backbone_).pipeline().is_first();
  const bool on_host = starts && KeepsTextOnHost(setup, model);
  if (on_host) Log(absl::StrCat("rank ", setup.rank, " keeps its text encoders in host memory"));
  return model.load_task(tensors_, starts, {on_host, setup.prompt_cache_bytes});
}

std::list<TeamNetworks>& LoadedModel::LoadDecoders(const tasks::ModelSpec& model) {
  for (TeamNetworks& own : networks_) {
    if (!model.decoder || !own.backbones.at(main_backbone_).pipeline().is_last()) continue;
    const nn::Weights weights(model.decoder->weights, tensors_.dtype(tasks::AutoencoderDtype(
                                                          model.decoder_overflows_fp16, tensors_)));
    own.decoder = std::make_unique<parallel::SplitDecoder>(model.decoder->network, weights,
                                                           own.team.links(own.layout));
  }
  return networks_;
}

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

}  // namespace tessera::engine
