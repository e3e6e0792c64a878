#include "common/topology/planner/costs.h"

#include <algorithm>
#include <utility>

#include "common/topology/bands.h"
#include "common/topology/partition.h"
#include "common/topology/planner/memory.h"

namespace tessera::planner {
namespace {

using Kind = LayerShape::Kind;

// What one rank does for one row, or for a piece of a batch.
struct Work {
  double flops = 0;
  int64_t layers = 0;
  int64_t waits = 0;
  int64_t awaited_bytes = 0;     // Sent while the rank waits.
  int64_t background_bytes = 0;  // Sent while it computes.

  double Seconds(const Hardware& hardware) const {
    const auto on_link = [&](int64_t bytes) {
      return static_cast<double>(bytes) / hardware.link_bytes_per_second;
    };
    const double compute = flops / hardware.flops_per_second +
                           static_cast<double>(layers) * hardware.seconds_per_layer;
    return std::max(compute, on_link(background_bytes)) + on_link(awaited_bytes) +
           static_cast<double>(waits) * hardware.link_latency_seconds;
  }
};

// Follows parallel::BandExchange for one band and `rows` rows.
class BandTraffic {
 public:
  BandTraffic(const Layout& layout, const StepLoad& load, int64_t rows, const Bands& bands,
              int band, Work& work)
      : layout_(layout), load_(load), rows_(rows), bands_(bands), band_(band), work_(work) {}

  void Add(const LayerShape& layer, int level) {
    if (layer.kind == Kind::kConv && layer.role != Role::kInput) {
      const int64_t row =
          bands_.whole().AtLevel(level - (layer.stride == 2 ? 1 : 0)).width * layer.in;
      const int64_t up = band_ == 0 ? 0 : layer.kernel - layer.stride - layer.top_padding;
      const int64_t down = band_ + 1 == bands_.count() ? 0 : layer.top_padding;
      Trade({.up = up * row, .down = down * row}, /*is_moments=*/false);
    } else if (layer.kind == Kind::kSelfAttention) {
      Trade({.keys_values = 2 * layer.out * bands_.Of(band_).AtLevel(level).pixels()}, false);
    } else if (layer.kind == Kind::kGroupNorm) {
      const PatchMode mode = layout_.patch_mode;
      const bool keeps_to_itself = mode == PatchMode::kSeparateGn || mode == PatchMode::kNoSync;
      if (IsWarmUp() || !keeps_to_itself) Trade({.moments = 2 * layer.units}, /*is_moments=*/true);
    }
  }

  void CloseParcel() {
    const int64_t bytes = Bytes(std::exchange(parcel_, {}), layout_.wire);
    if (layout_.patch_mode != PatchMode::kNoSync) work_.background_bytes += bytes;
    trades_in_parcel_ = 0;
  }

 private:
  // Of one row, in each of the band's streams.
  struct Values {
    int64_t up = 0;
    int64_t down = 0;
    int64_t keys_values = 0;
    int64_t moments = 0;
  };

  bool IsWarmUp() const { return layout_.IsWarmUp(load_.step); }

  int64_t Bytes(const Values& values, Wire wire) const {
    const auto coded = [&](int64_t count) { return WireBytes(wire, count, load_.bytes_per_value); };
    const int64_t to_each = coded(values.keys_values) + values.moments * int64_t{sizeof(float)};
    return rows_ * (coded(values.up) + coded(values.down) + (bands_.count() - 1) * to_each);
  }

  void Trade(const Values& values, bool is_moments) {
    if (!layout_.is_displaced() || IsWarmUp() ||
        (is_moments && layout_.patch_mode == PatchMode::kSyncGn)) {
      work_.awaited_bytes += Bytes(values, layout_.is_displaced() ? Wire::kNone : layout_.wire);
      ++work_.waits;
      return;
    }
    parcel_ = {parcel_.up + values.up, parcel_.down + values.down,
               parcel_.keys_values + values.keys_values, parcel_.moments + values.moments};
    if (++trades_in_parcel_ == layout_.comm_checkpoint) CloseParcel();
  }

  const Layout& layout_;
  const StepLoad& load_;
  int64_t rows_;
  const Bands& bands_;
  int band_;
  Work& work_;
  Values parcel_;
  int trades_in_parcel_ = 0;
};

double Flops(const LayerShape& layer, int64_t pixels, int64_t keys, int64_t context_tokens) {
  int64_t per_pixel = 0;
  if (layer.kind == Kind::kSelfAttention) per_pixel = 2 * layer.out * keys;
  if (layer.kind == Kind::kCrossAttention) per_pixel = 2 * layer.out * context_tokens;
  if (layer.kind == Kind::kLinear || layer.kind == Kind::kConv) per_pixel = layer.parameters();
  return 2 * static_cast<double>(per_pixel) * static_cast<double>(layer.per_pixel ? pixels : 0);
}

// For each pixel: what the ranks of a tensor split add up in this layer.
int64_t SummedBytes(const LayerShape& layer, const StepLoad& load) {
  if (layer.role == Role::kContracting) return layer.out * load.bytes_per_value;
  const bool is_split_norm = layer.kind == Kind::kRmsNorm && layer.role == Role::kInner;
  return is_split_norm && layer.per_pixel ? layer.out / layer.in * int64_t{sizeof(float)} : 0;
}

// One pass of one rank over its stage, with what it sends to the other stages.
Work WorkOf(const NetworkShape& network, const Layout& layout,
            const std::vector<SegmentRange>& stages, const StepLoad& load, int64_t rows,
            const Coordinates& place) {
  const Mesh& mesh = layout.mesh;
  const bool columns = layout.SplitsColumns(load.step);
  const Bands bands(columns ? load.latent.Transposed() : load.latent, network.deepest_level(),
                    mesh.patch);
  const Extent part = bands.Of(place.patch);
  const bool trades = mesh.patch > 1 && layout.patch_mode != PatchMode::kNaive;
  const SegmentRange range = stages[place.pipeline];

  Work work;
  BandTraffic traffic(layout, load, rows, bands, place.patch, work);
  for (int i = range.begin; i < range.end && part.height > 0; ++i) {
    const int level = network.segments[i].output.level;
    const int64_t pixels = part.AtLevel(level).pixels() *
                           FramesAtLevel(load.frames, network.segments[i].output.time_level);
    const int64_t keys = trades ? load.latent.AtLevel(level).pixels() : pixels;
    for (const LayerShape& layer : network.segments[i].layers) {
      work.flops += Flops(layer.Sliced(place.tensor, mesh.tensor), rows * pixels, keys,
                          network.context_tokens);
      ++work.layers;
      if (trades) traffic.Add(layer, level);
      if (const int64_t summed = SummedBytes(layer, load); mesh.tensor > 1 && summed > 0) {
        work.awaited_bytes += rows * pixels * summed * 2 * (mesh.tensor - 1) / mesh.tensor;
        ++work.waits;
      }
    }
  }
  traffic.CloseParcel();

  for (int reader = place.pipeline + 1; reader < mesh.pipeline; ++reader) {
    for (const ValueId id : network.InputsOf(stages[reader])) {
      if (!range.Makes(id)) continue;
      const int64_t values =
          part.AtLevel(network.value(id).level).pixels() * network.value(id).channels;
      work.awaited_bytes += rows * WireBytes(layout.wire, values, load.bytes_per_value);
    }
  }
  if (place.pipeline + 1 == mesh.pipeline) {
    const int64_t output_pixels =
        part.pixels() * (mesh.patch - 1) + (mesh.pipeline > 1 ? load.latent.pixels() : 0);
    work.awaited_bytes += rows * output_pixels * network.output().channels * load.bytes_per_value;
  }
  return work;
}

int64_t ShardedParameters(const NetworkShape& network, const Layout& layout, SegmentRange range,
                          int tensor_rank) {
  const int64_t holders = layout.shard_weights ? layout.mesh.cfg * layout.mesh.patch : 1;
  int64_t sum = 0;
  for (int i = range.begin; i < range.end; ++i) {
    sum +=
        (network.segments[i].parameters(tensor_rank, layout.mesh.tensor) + holders - 1) / holders;
  }
  return sum;
}

// A matrix in fp8 has one byte for each value, and an fp32 scale for each row.
int64_t BytesSavedByFp8(const NetworkShape& network, const Layout& layout, SegmentRange range,
                        int tensor_rank, int64_t value_bytes) {
  const NetworkShape scoped = network.InTensorScope(layout.tensor_scope);
  int64_t sum = 0;
  for (int i = range.begin; i < range.end; ++i) {
    for (const LayerShape& whole : scoped.segments[i].layers) {
      const LayerShape layer = whole.Sliced(tensor_rank, layout.mesh.tensor);
      if (layer.TakesFp8())
        sum += layer.out * (layer.in * (value_bytes - 1) - int64_t{sizeof(float)});
    }
  }
  return sum;
}

}  // namespace

StepCost CostOfStep(const NetworkShape& network, const Layout& layout,
                    const std::vector<SegmentRange>& stages, const StepLoad& load,
                    const Hardware& hardware) {
  const NetworkShape denoiser = network.InTensorScope(layout.tensor_scope);
  const Mesh& mesh = layout.mesh;
  const auto [first_branch, second_branch] = load.rows_by_branch;
  const int64_t most_rows =
      mesh.cfg == 1 ? first_branch + second_branch : std::max(first_branch, second_branch);
  const int64_t passes = std::min<int64_t>(most_rows, layout.micro_batch_count());

  StepCost cost;
  std::vector<double> stage_seconds(mesh.pipeline);  // For one piece, on the slowest rank.
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const Coordinates place = mesh.Locate(rank);
    const int64_t rows = mesh.cfg == 1 ? most_rows : load.rows_by_branch[place.cfg];
    const int64_t pieces = std::min(rows, passes);
    int64_t weight_bytes = 0;
    if (layout.shard_weights) {
      weight_bytes = (mesh.cfg * mesh.patch - 1) * load.bytes_per_value *
                     ShardedParameters(denoiser, layout, stages[place.pipeline], place.tensor);
    }
    cost.bytes += passes * weight_bytes;
    for (int64_t i = 0; i < pieces; ++i) {
      Work work = WorkOf(denoiser, layout, stages, load,
                         rows * (i + 1) / pieces - rows * i / pieces, place);
      cost.bytes += work.awaited_bytes + work.background_bytes;
      work.background_bytes += weight_bytes;
      stage_seconds[place.pipeline] =
          std::max(stage_seconds[place.pipeline], work.Seconds(hardware));
    }
    if (mesh.cfg > 1 && place.pipeline == 0) {
      cost.bytes += rows * load.latent.pixels() * denoiser.output().channels * load.bytes_per_value;
    }
  }
  // The first piece passes every stage, and the others follow at the slowest stage's pace.
  for (const double seconds : stage_seconds) cost.seconds += seconds;
  cost.seconds += static_cast<double>(passes - 1) *
                  *std::max_element(stage_seconds.begin(), stage_seconds.end());
  return cost;
}

int64_t DenoiserParameters(const NetworkShape& denoiser, const Layout& layout,
                           const std::vector<SegmentRange>& stages, const Coordinates& place) {
  return denoiser.time_embedder_parameters +
         ShardedParameters(denoiser.InTensorScope(layout.tensor_scope), layout,
                           stages[place.pipeline], place.tensor);
}

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware) {
  const Mesh& mesh = layout.mesh;
  if (layout.partition == "profile") {
    return absl::InvalidArgumentError(
        "--partition profile: its cuts are not known before the workers start; plan with another");
  }
  if (absl::Status status = layout.CheckQuantize(workload.precision.quantize); !status.ok())
    return status;
  const auto stages = ChooseStages(model.denoiser, layout.partition, mesh.pipeline, nullptr);
  if (!stages.ok()) return stages.status();
  const int64_t value_bytes = workload.precision.dtype == Dtype::kFp32 ? 4 : 2;
  const Extent latent = DenoiserExtent(workload.image, workload.frames, model.decoder.input);

  const auto cost_at = [&](const Layout& variant, int step) {
    const StepLoad load = {.latent = latent,
                           .rows_by_branch = {1, model.denoiser.context_tokens > 0 ? 1 : 0},
                           .step = step,
                           .bytes_per_value = value_bytes};
    return CostOfStep(model.denoiser, variant, *stages, load, hardware);
  };
  Forecast forecast = {.layout = layout,
                       .warmup_step = cost_at(layout, 0),
                       .step = cost_at(layout, layout.warmup_steps + 1)};

  const Layout decoder_bands = {.mesh = {.patch = mesh.group_size() / mesh.pipeline},
                                .patch_mode = PatchMode::kFullSync};
  const SegmentRange whole_decoder = {0, model.decoder.output_id()};
  const StepLoad decode = {workload.image, {1, 0}, 0, value_bytes, workload.frames};
  const int warmups = std::min(workload.steps, layout.warmup_steps + 1);
  forecast.seconds =
      warmups * forecast.warmup_step.seconds + (workload.steps - warmups) * forecast.step.seconds +
      CostOfStep(model.decoder, decoder_bands, {whole_decoder}, decode, hardware).seconds;

  const Backend gpu = {.value_bytes = value_bytes};
  StageShape stage = {
      .denoiser = model.denoiser, .decoder = model.decoder, .backend = gpu, .vae_backend = gpu};
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const Coordinates place = mesh.Locate(rank);
    int64_t weights = value_bytes * DenoiserParameters(model.denoiser, layout, *stages, place);
    if (workload.precision.quantize == Quantize::kFp8) {
      weights -= BytesSavedByFp8(model.denoiser, layout, stages->at(place.pipeline), place.tensor,
                                 value_bytes);
    }
    if (place.pipeline == 0) {
      weights += value_bytes *
                 (model.text_parameters + model.control_parameters + model.encoder_parameters);
    }
    if (place.pipeline + 1 == mesh.pipeline) weights += value_bytes * model.decoder.parameters();
    forecast.weight_bytes.push_back(weights);
    stage.range = stages->at(place.pipeline);
    stage.room_bytes = static_cast<int64_t>(hardware.memory_bytes) - weights;
    const MemoryPlan plan = PlanMemory(stage, layout, {workload.image, workload.frames});
    forecast.peak_bytes = std::max(forecast.peak_bytes, weights + plan.peak_bytes());
  }
  return forecast;
}

}  // namespace tessera::planner
