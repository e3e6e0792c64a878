#include "worker/parallel/meta_counter.h"

#include <set>

#include <absl/strings/str_cat.h>

#include "common/topology/bands.h"
#include "common/topology/planner/search.h"
#include "worker/comm/transports.h"
#include "worker/nn/dtypes.h"
#include "worker/parallel/split_decoder.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::parallel {
namespace {

at::TensorOptions MetaOptions(Dtype dtype) {
  return at::dtype(nn::ScalarTypeOf(dtype)).device(at::kMeta);
}

planner::Traffic TakeCounts(Links& links) {
  planner::Traffic counts;
  for (const auto& [mode, traffic] : links.TakeTraffic()) {
    for (const auto& [kind, volume] : traffic) {
      if (mode == kShardMode || kind.first == kBackgroundSend) {
        counts.background_bytes += volume.bytes;
        if (mode == kShardMode) counts.weight_bytes += volume.bytes;
      } else {
        counts.awaited_bytes += volume.bytes;
        counts.waits += volume.calls;
      }
    }
  }
  return counts;
}

// Equal for bands that have as many tokens, and for convolutions the same neighbours.
std::string KindOfBand(const NetworkShape& network, const Bands& bands, int band) {
  const bool has_halos = network.blocks.end == 0;
  return absl::StrCat(
      bands.Of(band).height, "+",
      network.patch_size > 0 ? Share(network.text_tokens(), band, bands.count()).count : 0,
      has_halos && band == 0 ? " first" : "", has_halos && band + 1 == bands.count() ? " last" : "",
      ";");
}

// Equal for ranks of a tensor split that have as many units of every layer.
std::string KindOfSlice(const NetworkShape& network, int rank, int ranks) {
  std::set<int64_t> all_units;
  for (const SegmentShape& segment : network.segments) {
    for (const LayerShape& layer : segment.layers) all_units.insert(layer.units);
  }
  std::string kind = rank == 0 ? "first" : "";
  for (const int64_t units : all_units)
    absl::StrAppend(&kind, " ", Share(units, rank, ranks).count);
  return kind;
}

// Equal for ranks of a sequence split that have as many heads of every self-attention.
std::string KindOfHeads(const NetworkShape& network, const Layout& layout, const Coordinates& place,
                        Extent latent) {
  const int bands = Bands(latent, network.deepest_level(), layout.mesh.sequence).count();
  const bool is_sliced = layout.tensor_scope == TensorScope::kAll;
  std::string kind;
  for (const SegmentShape& segment : network.segments) {
    for (const LayerShape& layer : segment.layers) {
      if (layer.kind != LayerShape::Kind::kSelfAttention) continue;
      const int64_t heads =
          is_sliced ? Share(layer.units, place.tensor, layout.mesh.tensor).count : layer.units;
      absl::StrAppend(&kind, " ", Share(heads, place.sequence, bands).count);
    }
  }
  return kind;
}

planner::RankCounts RunDenoiser(const nn::Network& network, const Layout& layout,
                                const Coordinates& place, const planner::StepLoad& load) {
  const at::TensorOptions options = MetaOptions(load.precision.dtype);
  Links links(layout.mesh, place, comm::NullConnector(), nullptr);
  SplitDenoiser split(network, weights::Checkpoint::Random(), links,
                      {.layout = layout,
                       .tensor_options = options,
                       .fp8_products = load.precision.quantize == Quantize::kFp8});

  std::vector<Row> rows(load.rows_by_branch[0] + load.rows_by_branch[1]);
  std::vector<Row*> batch;
  for (Row& row : rows) {
    row.cfg_branch = std::ssize(batch) < load.rows_by_branch[0] ? 0 : 1;
    row.conditioning = network.conditioning;
    row.timestep = at::empty({1}, options.dtype(at::kFloat));
    row.input =
        at::empty({1, load.latent.height, load.latent.width, network.input.channels}, options);
    split.denoiser().Admit(row, [&] { return nn::RandomConditioning(row.conditioning, options); });
    batch.push_back(&row);
  }
  links.TakeTraffic();

  const auto count = [&](int step) {
    for (Row& row : rows) row.step = step;
    const Prediction prediction =
        split.denoiser().Start({batch, load.latent}, layout.micro_batch_count());
    if (split.pipeline().is_first()) prediction();
    return TakeCounts(links);
  };
  const planner::Traffic first = count(0);
  const int later = layout.warmup_steps + 1;
  return {split.weight_bytes(), first,
          layout.ExchangeModeAt(later) == layout.ExchangeModeAt(0) ? first : count(later)};
}

}  // namespace

planner::RankCounts MetaCounter::CountDenoiser(const Layout& layout, const Coordinates& place,
                                               const planner::StepLoad& load) {
  const auto [first_rows, second_rows] = load.rows_by_branch;
  std::string kind = absl::StrCat(
      planner::FlagsOf(layout), ";", SpellDtype(load.precision),
      Spell(load.precision.quantize, kQuantizations), ";", load.latent.width, "x",
      load.latent.height, ";", first_rows, "+", second_rows, ";", load.rows_by_branch.at(place.cfg),
      ";", place.pipeline, ";", KindOfSlice(denoiser_, place.tensor, layout.mesh.tensor), ";");
  for (const int step : {0, layout.warmup_steps + 1}) {
    const Extent cut = layout.SplitsColumns(step) ? load.latent.Transposed() : load.latent;
    kind +=
        KindOfBand(denoiser_, {cut, denoiser_.deepest_level(), layout.mesh.bands()}, place.band());
  }
  if (layout.mesh.sequence > 1) kind += KindOfHeads(denoiser_, layout, place, load.latent);
  if (!denoiser_counts_.contains(kind))
    denoiser_counts_[kind] = RunDenoiser(denoiser_, layout, place, load);
  return denoiser_counts_.at(kind);
}

planner::Traffic MetaCounter::CountDecoder(int rank, int ranks, Extent size, int64_t frames,
                                           Dtype dtype) {
  const ValueShape& latent = decoder_.input;
  const std::string kind =
      absl::StrCat(ranks, ";", size.width, "x", size.height, "x", frames, Spell(dtype, kDtypes),
                   ";", KindOfBand(decoder_, {size, latent.level, ranks}, rank));
  const auto [counts, is_new] = decoder_counts_.try_emplace(kind);
  if (!is_new || ranks == 1) return counts->second;

  const at::TensorOptions options = MetaOptions(dtype);
  Links links({.patch = ranks}, {.patch = rank}, comm::NullConnector(), nullptr);
  const auto [height, width] = size.AtLevel(latent.level);
  SplitDecoder(decoder_, {weights::Checkpoint::Random(), options}, links)
      .Decode(at::empty({FramesAtLevel(frames, latent.time_level), height, width, latent.channels},
                        options),
              [](const at::Tensor& /*frames*/) {});
  return counts->second = TakeCounts(links);
}

}  // namespace tessera::parallel
