#pragma once

#include <cstdint>
#include <string>

#include <absl/status/status.h>

#include "common/base/choices.h"
#include "common/topology/mesh.h"

namespace tessera {

struct NetworkShape;

// All that decides how the workers share a model. See docs/parallelism.md.
struct Layout {
  Mesh mesh;
  PatchMode patch_mode = PatchMode::kFullSync;
  SplitScheme split_scheme = SplitScheme::kRow;
  int warmup_steps = 4;
  int comm_checkpoint = 32;
  std::string partition = "parameters";
  int micro_batches = 0;  // 0 for as many as there are stages.
  Wire wire = Wire::kNone;
  bool shard_weights = false;
  TensorScope tensor_scope = TensorScope::kAll;
  bool elastic = false;  // The ranks of a group regroup into teams: see teams.h.

  // Refuses what cannot work with any model, giving the reason and a layout that would. What
  // depends on the model is for CheckNetwork and ChooseStages.
  absl::Status Validate() const;
  absl::Status CheckNetwork(const NetworkShape& network) const;
  absl::Status CheckQuantize(Quantize quantize) const;

  int micro_batch_count() const { return micro_batches > 0 ? micro_batches : mesh.pipeline; }
  bool is_naive() const { return mesh.patch > 1 && patch_mode == PatchMode::kNaive; }
  // Whether there are bands whose layers send each other activations.
  bool bands_exchange() const { return mesh.bands() > 1 && !is_naive(); }
  bool is_displaced() const {
    return mesh.patch > 1 && patch_mode != PatchMode::kFullSync && patch_mode != PatchMode::kNaive;
  }
  // Displaced bands count on every segment running in every step, and naive ones may be cut anew.
  bool can_skip_segments() const { return mesh.patch == 1 || patch_mode == PatchMode::kFullSync; }
  bool IsWarmUp(int step) const { return is_displaced() && step <= warmup_steps; }
  bool SplitsColumns(int step) const {
    return is_naive() && (split_scheme == SplitScheme::kColumn ||
                          (split_scheme == SplitScheme::kAlternate && step % 2 == 1));
  }
  // Differs between two steps in which the ranks trade other things, or cut the image otherwise.
  int ExchangeModeAt(int step) const { return IsWarmUp(step) || SplitsColumns(step) ? 1 : 0; }
};

}  // namespace tessera
