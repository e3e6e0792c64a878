#include "common/topology/planner/costs.h"

#include <algorithm>
#include <limits>
#include <numeric>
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
  double values = 0;
  int64_t layers = 0;

  Work Times(int64_t rows, int64_t passes) const {
    return {flops * static_cast<double>(rows), values * static_cast<double>(rows), layers * passes};
  }
};

double SecondsOf(const Work& work, const Traffic& traffic, const Hardware& hardware) {
  const auto on_link = [&](int64_t bytes) {
    return static_cast<double>(bytes) / hardware.link_bytes_per_second;
  };
  const double compute = work.flops / hardware.flops_per_second +
                         work.values * hardware.seconds_per_value +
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

// Its outputs, and an attention's scores. `layer` is what the rank has of `whole`.
double Values(const LayerShape& layer, const LayerShape& whole, int64_t pixels, int64_t keys,
              int64_t context_tokens) {
  int64_t per_pixel = layer.out;
  const auto heads = [&] { return layer.out / (whole.out / whole.units); };
  if (layer.kind == Kind::kSelfAttention) per_pixel += heads() * keys;
  if (layer.kind == Kind::kCrossAttention) per_pixel += heads() * context_tokens;
  return static_cast<double>(per_pixel) * static_cast<double>(layer.per_pixel ? pixels : 0);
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
      work.values += Values(layer, unsliced, pixels, keys, all.text_tokens);
      ++work.layers;
    }
  }
  return work;
}

int64_t ValueBytes(const Workload& workload) {
  return workload.precision.dtype == Dtype::kFp32 ? 4 : 2;
}

StepLoad LoadOf(const ModelShape& model, const Workload& workload) {
  return {DenoiserExtent(model.denoiser, workload.image, workload.frames, model.decoder.input),
          {1, model.branches - 1},
          workload.precision};
}

// A rank's part in a step of one job.
struct RankStep {
  int stage = 0;
  int64_t rows = 0;
  Work row_work;
  Traffic traffic;
};

// `traffic` is by rank.
std::vector<RankStep> RankStepsOf(const NetworkShape& network, const Layout& layout,
                                  const std::vector<SegmentRange>& stages, const StepLoad& load,
                                  int step, const std::vector<Traffic>& traffic) {
  const auto [first_branch, second_branch] = load.rows_by_branch;
  std::vector<RankStep> ranks;
  for (int rank = 0; rank < layout.mesh.group_size(); ++rank) {
    const Coordinates place = layout.mesh.Locate(rank);
    ranks.push_back(
        {place.pipeline,
         layout.mesh.cfg == 1 ? first_branch + second_branch : load.rows_by_branch[place.cfg],
         WorkOf(network, stages[place.pipeline], layout, place, load.latent, step), traffic[rank]});
  }
  return ranks;
}

// Into how many pieces a rank cuts the rows of a job that runs alone.
int64_t PiecesOf(const RankStep& rank, const Layout& layout) {
  return std::min<int64_t>(rank.rows, layout.micro_batch_count());
}

StepCost CostOfStep(const std::vector<RankStep>& ranks, const Layout& layout,
                    const Hardware& hardware) {
  const int64_t pieces = PiecesOf(ranks[0], layout);
  StepCost cost;
  std::vector<double> stage_seconds(layout.mesh.pipeline);  // For all pieces, on the slowest rank.
  for (const RankStep& rank : ranks) {
    const Work work = rank.row_work.Times(rank.rows, PiecesOf(rank, layout));
    cost.bytes += rank.traffic.bytes();
    stage_seconds[rank.stage] =
        std::max(stage_seconds[rank.stage], SecondsOf(work, rank.traffic, hardware));
  }
  // The first piece passes every stage, and the others follow at the slowest stage's pace.
  for (const double seconds : stage_seconds) cost.seconds += seconds;
  cost.seconds += static_cast<double>(pieces - 1) * std::ranges::max(stage_seconds);
  cost.seconds /= static_cast<double>(pieces);
  return cost;
}

// With `jobs` in every micro-batch. Activations grow with the rows, and all else with the passes.
double PlanSeconds(const std::vector<RankStep>& ranks, const Layout& layout, int jobs,
                   const Hardware& hardware) {
  const int64_t counted_passes = PiecesOf(ranks[0], layout);
  std::vector<double> stage_seconds(layout.mesh.pipeline);  // For one micro-batch.
  for (const RankStep& rank : ranks) {
    const Traffic& one = rank.traffic;
    const Traffic traffic = {.waits = one.waits / counted_passes,
                             .awaited_bytes = one.awaited_bytes * jobs,
                             .background_bytes = (one.background_bytes - one.weight_bytes) * jobs +
                                                 one.weight_bytes / counted_passes};
    const Work work = rank.row_work.Times(rank.rows * jobs, rank.rows > 0 ? 1 : 0);
    stage_seconds[rank.stage] =
        std::max(stage_seconds[rank.stage], SecondsOf(work, traffic, hardware));
  }
  // Plans overlap, so the slowest stage sets the pace unless too few micro-batches fill the stages.
  return std::max(layout.micro_batch_count() * std::ranges::max(stage_seconds),
                  std::reduce(stage_seconds.begin(), stage_seconds.end()));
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

// Adds to the denoiser's weights the others, and finds the peak and the text encoders' place.
// Returns how many jobs' steps fit at once.
int64_t ForecastMemory(const ModelShape& model, const std::vector<SegmentRange>& stages,
                       const Workload& workload, const Hardware& hardware, Forecast& forecast) {
  const Layout& layout = forecast.layout;
  const Mesh& mesh = layout.mesh;
  const int64_t value_bytes = ValueBytes(workload);
  const int64_t offloadable_bytes = value_bytes * model.offloadable_parameters;
  const Backend gpu = {.value_bytes = value_bytes};
  StageShape stage = {
      .denoiser = model.denoiser, .decoder = model.decoder, .backend = gpu, .vae_backend = gpu};
  int64_t jobs = std::numeric_limits<int64_t>::max();
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const Coordinates place = mesh.Locate(rank);
    int64_t& weights = forecast.weight_bytes[rank];
    if (place.pipeline == 0) {
      weights += value_bytes *
                 (model.text_parameters + model.control_parameters + model.encoder_parameters);
    }
    if (place.pipeline + 1 == mesh.pipeline) weights += value_bytes * model.decoder.parameters();
    stage.range = stages.at(place.pipeline);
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
    jobs = std::min(jobs, stage.room_bytes / std::max<int64_t>(1, plan.step_bytes));
  }
  return jobs;
}

absl::StatusOr<Forecast> ForecastFixed(const ModelShape& model, const Layout& layout,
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
  const StepLoad load = LoadOf(model, workload);
  Forecast forecast = {.layout = layout};
  std::vector<Traffic> first_step;
  std::vector<Traffic> later_step;
  for (int rank = 0; rank < mesh.group_size(); ++rank) {
    const RankCounts counts = counter.CountDenoiser(layout, mesh.Locate(rank), load);
    forecast.weight_bytes.push_back(counts.weight_bytes);
    first_step.push_back(counts.first_step);
    later_step.push_back(counts.later_step);
  }
  const int64_t fitting_jobs = ForecastMemory(model, *stages, workload, hardware, forecast);

  const std::vector<RankStep> first =
      RankStepsOf(model.denoiser, layout, *stages, load, 0, first_step);
  const std::vector<RankStep> later =
      RankStepsOf(model.denoiser, layout, *stages, load, layout.warmup_steps + 1, later_step);
  const int warmups = std::min(workload.steps, layout.warmup_steps + 1);
  const auto all_steps = [&](double warmup_seconds, double later_seconds) {
    return warmups * warmup_seconds + (workload.steps - warmups) * later_seconds;
  };
  forecast.decode_seconds = DecodingSeconds(model.decoder, mesh.group_size() / mesh.pipeline,
                                            workload, hardware, counter);
  const int64_t fetched_bytes =
      forecast.text_on_host ? ValueBytes(workload) * model.offloadable_parameters : 0;
  const double beside_steps =
      forecast.decode_seconds + static_cast<double>(fetched_bytes) / hardware.host_bytes_per_second;
  forecast.warmup_step = CostOfStep(first, layout, hardware);
  forecast.step = CostOfStep(later, layout, hardware);
  forecast.seconds = all_steps(forecast.warmup_step.seconds, forecast.step.seconds) + beside_steps;

  for (int jobs = 1; jobs <= workload.max_batch; ++jobs)
    forecast.plan_seconds.push_back(PlanSeconds(later, layout, jobs, hardware));
  const int batch = static_cast<int>(
      std::clamp<int64_t>(fitting_jobs / layout.micro_batch_count(), 1, workload.max_batch));
  const double steps_of_all =
      all_steps(PlanSeconds(first, layout, batch, hardware), forecast.plan_seconds[batch - 1]);
  forecast.images_per_second =
      mesh.replica / (steps_of_all / (batch * layout.micro_batch_count()) + beside_steps);
  return forecast;
}

absl::StatusOr<Forecast> ForecastElastic(const ModelShape& model, const Layout& layout,
                                         Workload workload, const Hardware& hardware,
                                         Counter& counter) {
  Forecast forecast = {.layout = layout};
  for (const TeamShape shape : TeamShapesOf(layout)) {
    const Layout fixed = LayoutOfTeam(layout, shape, IsTransformer(model));
    const absl::StatusOr<Forecast> team = ForecastFixed(model, fixed, workload, hardware, counter);
    if (!team.ok()) return team.status();
    const bool is_alone = forecast.teams.empty();
    forecast.teams.push_back(
        {ProjectLine(model, fixed, workload, hardware, counter), team->decode_seconds});
    if (is_alone) {
      forecast.weight_bytes.assign(layout.mesh.group_size(), team->weight_bytes[0]);
      forecast.peak_bytes = team->peak_bytes;
      forecast.text_on_host = team->text_on_host;
      workload.text_encoders = team->text_on_host ? TextEncoders::kHost : TextEncoders::kDevice;
    }
    if (is_alone || team->seconds < forecast.seconds) {
      forecast.warmup_step = forecast.step = team->step;
      forecast.seconds = team->seconds;
      forecast.decode_seconds = team->decode_seconds;
    }
    const int teams = layout.mesh.size() / shape.size();
    if (teams * team->images_per_second > forecast.images_per_second) {
      forecast.images_per_second = teams * team->images_per_second;
      forecast.plan_seconds = team->plan_seconds;
    }
  }
  return forecast;
}

}  // namespace

StepTime ProjectLine(const ModelShape& model, const Layout& layout, const Workload& workload,
                     const Hardware& hardware, Counter& counter) {
  const NetworkShape& network = model.denoiser;
  const Mesh& mesh = layout.mesh;
  const StepLoad load = LoadOf(model, workload);
  const int64_t rows = mesh.cfg == 1 ? model.branches : 1;
  // Ranks begin with the bands of the first CFG branch. A middle band has most neighbours.
  const int bands = Bands(load.latent, network.deepest_level(), mesh.bands()).count();
  const Traffic traffic =
      mesh.group_size() == 1
          ? Traffic()
          : counter.CountDenoiser(layout, mesh.Locate(bands / 2), load).later_step;
  double seconds = 0;
  int64_t layers = 0;
  for (int band = 0; band < bands; ++band) {
    const Work work = WorkOf(network, network.all(), layout, mesh.Locate(band), load.latent, 0);
    seconds = std::max(seconds, SecondsOf(work.Times(rows, 1), traffic, hardware));
    layers = work.layers;
  }
  const double fixed_seconds = SecondsOf({.layers = layers}, {.waits = traffic.waits}, hardware);
  return {{mesh.cfg, mesh.bands()},
          fixed_seconds,
          (seconds - fixed_seconds) / CostOfJob(model, workload)};
}

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware,
                                      Counter& counter) {
  return layout.elastic ? ForecastElastic(model, layout, workload, hardware, counter)
                        : ForecastFixed(model, layout, workload, hardware, counter);
}

}  // namespace tessera::planner
