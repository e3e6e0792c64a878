#include "common/topology/planner/search.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include <absl/strings/str_cat.h>

namespace tessera::planner {
namespace {

std::vector<Mesh> MeshesOf(int devices, const ModelShape& model) {
  std::vector<Mesh> meshes;
  for (int cfg = 1; cfg <= model.branches; ++cfg) {
    for (int pipeline = 1; cfg * pipeline <= devices; ++pipeline) {
      for (int inner = 1; cfg * pipeline * inner <= devices; ++inner) {
        if (devices % (cfg * pipeline * inner) != 0) continue;
        const int replica = devices / (cfg * pipeline * inner);
        meshes.push_back({replica, cfg, pipeline, /*patch=*/inner});
        for (int sequence = IsTransformer(model) ? inner : 1; sequence > 0 && inner > 1;
             --sequence) {
          if (inner % sequence == 0)
            meshes.push_back({replica, cfg, pipeline, /*patch=*/1, sequence, inner / sequence});
        }
      }
    }
  }
  return meshes;
}

// Sharding is never the quicker, though it may send a little less while ranks wait: it does without
// graphs and joined products, whose gains the projection leaves out.
void HoldToUnsharded(Forecast& sharded, const Forecast& unsharded, const Hardware& hardware) {
  if (unsharded.text_on_host) return;
  sharded.seconds = std::max(sharded.seconds, unsharded.seconds);
  if (Fits(unsharded, hardware))
    sharded.images_per_second = std::min(sharded.images_per_second, unsharded.images_per_second);
}

}  // namespace

Mesh ElasticMesh(const ModelShape* model, int devices) {
  const bool has_branches = model == nullptr || model->branches > 1;
  Mesh mesh = {.cfg = has_branches && devices % 2 == 0 ? 2 : 1};
  const int bands = devices / mesh.cfg;
  (model != nullptr && IsTransformer(*model) ? mesh.sequence : mesh.patch) = bands;
  mesh.model_chooses_axis = model == nullptr && bands > 1;
  return mesh;
}

Mesh DefaultMesh(const ModelShape& model, int devices) {
  const bool shares_tokens = model.branches == 1 && IsTransformer(model);
  return Mesh::ForDevices(devices, shares_tokens ? &Mesh::sequence : &Mesh::cfg);
}

bool Fits(const Forecast& forecast, const Hardware& hardware) {
  return static_cast<double>(forecast.peak_bytes) <= hardware.memory_bytes;
}

absl::StatusOr<std::vector<Forecast>> RankLayouts(const ModelShape& model, const Layout& base,
                                                  const Workload& workload,
                                                  const Hardware& hardware, Counter& counter) {
  std::vector<Forecast> forecasts;
  absl::Status refusal;
  for (const Mesh& mesh : MeshesOf(hardware.devices, model)) {
    std::optional<Forecast> unsharded;
    for (const bool sharded : {false, true}) {
      if (base.shard_weights && !sharded) continue;
      Layout layout = base;
      layout.mesh = mesh;
      layout.shard_weights = sharded;
      const absl::Status valid = layout.Validate();
      const auto forecast =
          valid.ok() ? MakeForecast(model, layout, workload, hardware, counter) : valid;
      // That this mesh is invalid says less than why a valid one cannot be had.
      if (valid.ok() || refusal.ok()) refusal = forecast.status();
      if (!forecast.ok()) continue;
      forecasts.push_back(*forecast);
      if (unsharded) HoldToUnsharded(forecasts.back(), *unsharded, hardware);
      if (!sharded) unsharded = *forecast;
    }
  }
  if (forecasts.empty()) return refusal;
  const auto badness = [&](const Forecast& forecast) {
    return std::tuple(Fits(forecast, hardware) ? 0 : forecast.peak_bytes, forecast.seconds,
                      -forecast.images_per_second);
  };
  std::stable_sort(forecasts.begin(), forecasts.end(),
                   [&](const Forecast& a, const Forecast& b) { return badness(a) < badness(b); });
  return forecasts;
}

std::vector<bool> WorthChoosing(const std::vector<Forecast>& forecasts, const Hardware& hardware) {
  // Projections do not tell layouts apart that are closer than this.
  constexpr double kMargin = 1.01;
  std::vector<bool> worth;
  double most_per_second = 0;  // Of the quicker fixed layouts.
  for (const Forecast& forecast : forecasts) {
    const bool fits = Fits(forecast, hardware);
    const bool does_more = forecast.images_per_second > kMargin * most_per_second;
    worth.push_back(fits && (forecast.layout.elastic || does_more));
    if (worth.back() && !forecast.layout.elastic) most_per_second = forecast.images_per_second;
  }
  return worth;
}

std::string FlagsOf(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  std::string flags = "--parallel " + (mesh.size() == 1 ? "replica=1" : mesh.ToString());
  if (mesh.patch > 1 && !layout.elastic)
    absl::StrAppend(&flags, " --patch-mode ", Spell(layout.patch_mode, kPatchModes));
  const auto add_unless_default = [&](const char* flag, auto Layout::*field, const auto& text) {
    if (layout.*field != Layout().*field) absl::StrAppend(&flags, " ", flag, " ", text);
  };
  add_unless_default("--split-scheme", &Layout::split_scheme,
                     Spell(layout.split_scheme, kSplitSchemes));
  add_unless_default("--warmup-steps", &Layout::warmup_steps, layout.warmup_steps);
  add_unless_default("--comm-checkpoint", &Layout::comm_checkpoint, layout.comm_checkpoint);
  add_unless_default("--partition", &Layout::partition, layout.partition);
  add_unless_default("--micro-batches", &Layout::micro_batches, layout.micro_batches);
  add_unless_default("--tensor-scope", &Layout::tensor_scope,
                     Spell(layout.tensor_scope, kTensorScopes));
  add_unless_default("--wire", &Layout::wire, Spell(layout.wire, kWires));
  if (layout.shard_weights) flags += " --shard-weights";
  if (layout.elastic) flags += " --elastic";
  return flags;
}

}  // namespace tessera::planner
