#include "worker/engine/loaded_model.h"

#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/base/log.h"
#include "worker/engine/model_choices.h"
#include "worker/nn/dtypes.h"

namespace tessera::engine {
namespace {

struct TeamShare {
  RankTeam& team;
  Layout layout;
  std::unique_ptr<parallel::SplitDecoder> decoder;
};

// The narrowest first: the first to be built packs the weights, and only a whole image's
// convolutions fold their filters.
std::list<TeamShare> TeamsFor(const tasks::ModelSpec& model, const Layout& layout,
                              RankTeams& teams) {
  std::list<TeamShare> shares;
  for (RankTeam& team : teams.all()) {
    if (layout.elastic && model.info.task() == v1::TASK_TEXT && team.team().size > 1) continue;
    shares.push_front({team, teams.LayoutOf(team, model.backbone().network.blocks.end > 0)});
    shares.front().layout.partition = layout.partition;
  }
  return shares;
}

}  // namespace

LoadedModel::LoadedModel(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
                         const Options& options)
    : teams_(teams) {
  const Shelving* const shelving = options.shelving;
  const at::Device device = teams.device().id();
  const at::TensorOptions tensors = at::dtype(nn::ScalarTypeOf(setup.dtype)).device(device);
  std::list<TeamShare> shares = TeamsFor(model, setup.layout, teams);
  std::optional<weights::WeightCollector> collector;
  if (shelving != nullptr || shares.size() > 1) collector.emplace(device, shelving != nullptr);

  const bool merges_adapters =
      shelving != nullptr
          ? shelving->fit.merges_adapters
          : MergesAdapters(setup, model, options.has_fused_kernels, teams.device().free_bytes());
  for (const TeamShare& share : shares) {
    parallel::SplitDenoiser::Options split = teams.SplitOptions(share.team, share.layout);
    split.tensor_options = tensors;
    split.merges_adapters = merges_adapters;
    architecture_->backbones[share.team.index()] =
        BuildBackbones(setup, model, share.team.links(share.layout), split);
  }
  const size_t of_backbones = collector ? collector->sets().size() : 0;
  // The other teams have read nothing.
  Backbones& first = architecture_->backbones.at(shares.front().team.index());
  for (const auto& [name, backbone] : first) weight_bytes_ += backbone.weight_bytes();
  parallel::SplitDenoiser& main = first.at(model.main_backbone);
  summary_ = main.summary();
  shape_ = ShapeOfBackbones(model, first, tensors, options.has_fused_kernels);

  const bool starts = main.pipeline().is_first();
  const bool on_host = shelving != nullptr
                           ? shelving->fit.text_on_host
                           : starts && KeepsTextOnHost(setup, model, shares.front().layout);
  if (on_host) Log(absl::StrCat("rank ", setup.rank, " keeps its text encoders in host memory"));
  task_ = model.load_task(tensors, starts, {on_host, setup.prompt_cache_bytes});
  weight_bytes_ += task_->weight_bytes();
  for (TeamShare& share : shares) {
    if (!model.decoder || !main.pipeline().is_last()) break;
    share.decoder = std::make_unique<parallel::SplitDecoder>(
        model.decoder->network, DecoderWeights(model, tensors), share.team.links(share.layout));
    weight_bytes_ += share.decoder->weight_bytes();
  }

  if (shelving != nullptr) Shelve(setup, model, *shelving, collector->sets(), of_backbones);
  for (TeamShare& share : shares) {
    networks_.push_front({share.team, share.layout, architecture_->backbones.at(share.team.index()),
                          std::move(share.decoder)});
  }
  if (!setup.files.lora_dir.empty()) loras_.emplace(setup.files.lora_dir, model.lora_targets);
  runner_.emplace(teams, networks_, *task_, loras(), shape_, options.sinks);
}

// Each rank decides for itself, which changes no result. A CPU has no other memory to turn to.
bool LoadedModel::KeepsTextOnHost(const Setup& setup, const tasks::ModelSpec& model,
                                  const Layout& narrowest) const {
  if (!model.decoder || !model.info.reads_text()) return false;
  if (setup.text_encoders != TextEncoders::kAuto) return setup.text_encoders == TextEncoders::kHost;
  Device& device = teams_.device();
  if (device.id().is_cpu()) return false;
  device.ReleaseCaches();  // What quantising has left there is free too.
  Setup alone = setup;
  alone.layout = narrowest;
  return !HasRoomForTextEncoders(model, alone, *shape_, device.free_bytes());
}

// A fine-tune of a known architecture gives up the backbones that it was read through.
void LoadedModel::Shelve(const Setup& setup, const tasks::ModelSpec& model,
                         const Shelving& shelving, WeightStore::Sets& sets, size_t of_backbones) {
  const std::string key =
      absl::StrCat(model.architecture, " ", Spell(setup.dtype, kDtypes), " ",
                   setup.layout.partition, " ", WeightStore::LayoutOf(sets, of_backbones));
  if (const auto known = shelving.architectures.find(key); known != shelving.architectures.end())
    architecture_ = known->second;
  placement_ = shelving.store.Add(sets, of_backbones, architecture_->regions);
  shelving.architectures.emplace(key, architecture_);
  weight_bytes_ = WeightStore::BytesOf(placement_);
}

void LoadedModel::SetRoom(int64_t bytes) {
  room_bytes_ = bytes;
  if (shape_) shape_->room_bytes = bytes;
}

void LoadedModel::Retire() {
  runner_.reset();
  // Now, so that all ranks of a team lose the adapters' graphs before the same plan.
  for (const TeamNetworks& own : networks_) {
    if (loras_) loras_->Forget(own.team.index());
  }
}

}  // namespace tessera::engine
