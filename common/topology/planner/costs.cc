#include "common/topology/planner/costs.h"

#include <algorithm>
#include <utility>

#include "common/topology/bands.h"
#include "common/topology/partition.h"
#include "common/topology/planner/memory.h"
#include "common/topology/planner/text_encoders.h"

namespace tessera::planner {
namespace {

using Kind = LayerShape::Kind;

// What one rank computes in one step.
struct Work {
  double flops = 0;
  int64_t layers = 0;
};

double SecondsOf(const Work& work, const Traffic& traffic, const Hardware& hardware) {
  const auto on_link = [&](int64_t bytes) {
    return static_cast<double>(bytes) / hardware.link_bytes_per_second;
  };
  const double compute = work.flops / hardware.flops_per_second +
                         static_cast<double>(work.layers) * hardware.seconds_per_layer;
  return std::max(compute, on_link(traffic.background_bytes)) + on_link(traffic.awaited_bytes) +
         static_cast<double>(traffic.waits) * hardware.link_latency_seconds;
}

double Flops(const LayerShape& layer, int64_t pixels, int64_t keys, int64_t context_tokens) {
  int64_t per_pixel = 0;
  if (layer.kind == Kind::kSelfAttention) per_pixel = 2 * layer.out * keys;
  if (layer.kind == Kind::kCrossAttention) per_pixel = 2 * layer.out * context_tokens;
  if (layer.kind == Kind::kLinear || layer.kind == Kind::kConv) per_pixel = layer.parameters();
  return 2 * static_cast<double>(per_pixel) * static_cast<double>(layer.per_pixel ? pixels : 0);
}

// Of one row, in a step that cuts the image as `step` does.
Work WorkOf(const NetworkShape& network, SegmentRange range, const Layout& layout,
            const Coordinates& place, Extent whole, int step, int64_t frames = 1) {
  const Bands bands(layout.SplitsColumns(step) ? whole.Transposed() : whole,
                    network.deepest_level(), layout.mesh.bands());
  const int band = place.band();
  if (band >= bands.count()) return {};
  const Part all = {whole, network.text_tokens()};
  const Part own = {bands.Of(band), Share(all.text_tokens, band, bands.count()).count};
  Work work;
  for (int i = range.begin; i < range.end; ++i) {
    const ValueShape& output = network.output_of(i);
    for (const LayerShape& unsliced : network.segments[i].layers) {
      const bool is_whole =
          unsliced.in_attention && layout.tensor_scope == TensorScope::kFeedForward;
      LayerShape layer = is_whole ? unsliced : unsliced.Sliced(place.tensor, layout.mesh.tensor);
      int64_t pixels =
          own.Of(layer.tokens, output.level).pixels() * FramesAtLevel(frames, output.time_level);
      const int64_t keys =
          layout.bands_exchange() ? all.Of(layer.tokens, output.level).pixels() : pixels;
      if (layer.kind == Kind::kSelfAttention && layout.mesh.sequence > 1) {
        const int64_t head_size = unsliced.out / unsliced.units;
        layer.out = head_size * Share(layer.out / head_size, band, bands.count()).count;
        pixels = keys;
      }
      // In a joint transformer, only the text attends to nothing but the text, and not at each
      // step.
      if (layer.kind == Kind::kCrossAttention && network.patch_size > 0) continue;
      work.flops += Flops(layer, pixels, keys, all.text_tokens);
      ++work.layers;
    }
  }
  return work;
}

// `traffic` is by rank.
StepCost CostOfStep(const NetworkShape& network, const Layout& layout,
                    const std::vector<SegmentRange>& stages, const StepLoad& load, int step,
                    const std::vector<Traffic>& traffic, const Hardware& hardware) {
  const Mesh& mesh = layout.mesh;
  const auto [first_branch, second_branch] = load.rows_by_branch;
  const int64_t most_rows =
      mesh.cfg == 1 ? first_branch + second_branch : std::max(first_branch, second_branch);
  const int64_t pieces = std::min<int64_t>(most_rows, layout.micro_batch_count());

  StepCost cost;
  std::vector<double> stage_seconds(mesh.pipeline);  // For all pieces, on the slowest rank.
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const Coordinates place = mesh.Locate(rank);
    const int64_t rows = mesh.cfg == 1 ? most_rows : load.rows_by_branch[place.cfg];
    Work work = WorkOf(network, stages[place.pipeline], layout, place, load.latent, step);
    work.flops *= static_cast<double>(rows);
    work.layers *= std::min(rows, pieces);
    cost.bytes += traffic[rank].bytes();
    stage_seconds[place.pipeline] =
        std::max(stage_seconds[place.pipeline], SecondsOf(work, traffic[rank], hardware));
  }
  // The first piece passes every stage, and the others follow at the slowest stage's pace.
  for (const double seconds : stage_seconds) cost.seconds += seconds;
  cost.seconds += static_cast<double>(pieces - 1) * std::ranges::max(stage_seconds);
  cost.seconds /= static_cast<double>(pieces);
  return cost;
}

// The last stage's ranks each decode a band.
double DecodingSeconds(const NetworkShape& decoder, int ranks, const Workload& workload,
                       const Hardware& hardware, Counter& counter) {
  double most = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const Work work = WorkOf(decoder, decoder.all(), {.mesh = {.patch = ranks}}, {.patch = rank},
                             workload.image, /*step=*/0, workload.frames);
    const Traffic traffic = counter.CountDecoder(rank, ranks, workload.image, workload.frames,
                                                 workload.precision.dtype);
    most = std::max(most, SecondsOf(work, traffic, hardware));
  }
  return most;
}

}  // namespace

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware,
                                      Counter& counter) {
  const Mesh& mesh = layout.mesh;
  if (layout.partition == "profile") {
    return absl::InvalidArgumentError(
        "--partition profile: its cuts are not known before the workers start; plan with another");
  }
  if (absl::Status status = layout.CheckQuantize(workload.precision.quantize); !status.ok())
    return status;
  if (absl::Status status = layout.CheckNetwork(model.denoiser); !status.ok()) return status;
  const auto stages = ChooseStages(model.denoiser, layout.partition, mesh.pipeline, nullptr);
  if (!stages.ok()) return stages.status();
  const int64_t value_bytes = workload.precision.dtype == Dtype::kFp32 ? 4 : 2;
  const StepLoad load = {
      DenoiserExtent(model.denoiser, workload.image, workload.frames, model.decoder.input),
      {1, model.branches - 1},
      workload.precision};
  Forecast forecast = {.layout = layout};
  std::vector<Traffic> first_step;
  std::vector<Traffic> later_step;
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const RankCounts counts = counter.CountDenoiser(layout, mesh.Locate(rank), load);
    forecast.weight_bytes.push_back(counts.weight_bytes);
    first_step.push_back(counts.first_step);
    later_step.push_back(counts.later_step);
  }
  forecast.warmup_step = CostOfStep(model.denoiser, layout, *stages, load, 0, first_step, hardware);
  forecast.step = CostOfStep(model.denoiser, layout, *stages, load, layout.warmup_steps + 1,
                             later_step, hardware);
  const int warmups = std::min(workload.steps, layout.warmup_steps + 1);
  forecast.seconds = warmups * forecast.warmup_step.seconds +
                     (workload.steps - warmups) * forecast.step.seconds +
                     DecodingSeconds(model.decoder, mesh.group_size() / mesh.pipeline, workload,
                                     hardware, counter);

  const int64_t offloadable_bytes = value_bytes * model.offloadable_parameters;
  const Backend gpu = {.value_bytes = value_bytes};
  StageShape stage = {
      .denoiser = model.denoiser, .decoder = model.decoder, .backend = gpu, .vae_backend = gpu};
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const Coordinates place = mesh.Locate(rank);
    int64_t& weights = forecast.weight_bytes[rank];
    if (place.pipeline == 0) {
      weights += value_bytes *
                 (model.text_parameters + model.control_parameters + model.encoder_parameters);
    }
    if (place.pipeline + 1 == mesh.pipeline) weights += value_bytes * model.decoder.parameters();
    stage.range = stages->at(place.pipeline);
    stage.room_bytes = static_cast<int64_t>(hardware.memory_bytes) - weights;
    const JobShape job = {workload.image, workload.frames, model.branches};
    if (place.pipeline == 0 && model.offloadable_parameters > 0 &&
        (workload.text_encoders == TextEncoders::kAuto
             ? !TextEncodersFit(stage, layout, job)
             : workload.text_encoders == TextEncoders::kHost)) {
      forecast.text_on_host = true;
      weights -= offloadable_bytes;
      stage.room_bytes += offloadable_bytes;
    }
    const MemoryPlan plan = PlanMemory(stage, layout, job);
    forecast.peak_bytes = std::max(forecast.peak_bytes, weights + plan.peak_bytes());
  }
  if (forecast.text_on_host) {
    forecast.seconds += static_cast<double>(offloadable_bytes) / hardware.host_bytes_per_second;
  }
  return forecast;
}

}  // namespace tessera::planner
