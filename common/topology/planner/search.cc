#include "common/topology/planner/search.h"

#include <algorithm>
#include <tuple>

#include <absl/strings/str_cat.h>

namespace tessera::planner {
namespace {

bool IsTransformer(const ModelShape& model) { return model.denoiser.blocks.end > 0; }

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

}  // namespace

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
    double unsharded_seconds = 0;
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
      // Sharding is never the quicker, though it may send a little less while ranks wait: it does
      // without graphs and joined products, whose gains the projection leaves out.
      double& seconds = forecasts.emplace_back(*forecast).seconds;
      if (!sharded) unsharded_seconds = forecast->text_on_host ? 0 : seconds;
      seconds = std::max(seconds, unsharded_seconds);
    }
  }
  if (forecasts.empty()) return refusal;
  const auto badness = [&](const Forecast& forecast) {
    return std::tuple(Fits(forecast, hardware) ? 0 : forecast.peak_bytes, forecast.seconds);
  };
  std::stable_sort(forecasts.begin(), forecasts.end(),
                   [&](const Forecast& a, const Forecast& b) { return badness(a) < badness(b); });
  return forecasts;
}

std::string FlagsOf(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  std::string flags = "--parallel " + (mesh.size() == 1 ? "replica=1" : mesh.ToString());
  if (mesh.patch > 1)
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
  return flags;
}

}  // namespace tessera::planner
