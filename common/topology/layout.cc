#include "common/topology/layout.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "common/topology/partition.h"

namespace tessera {
namespace {

// Any team may take any job, so each rank needs all the weights, and all teams must agree on the
// image. --quantize fp8 passes: its scales are by token or fixed, so teams differ only in rounding,
// as batches do.
absl::Status ValidateElastic(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  const auto refuse = [](const std::string& given, const auto&... rest) {
    return absl::InvalidArgumentError(absl::StrCat("--elastic with ", given, ": ", rest...));
  };
  constexpr const char* kNeedsWeights =
      "a rank that takes a request alone must hold all the weights; ";
  constexpr const char* kDependsOnLoad = "an image would depend on how many ranks were free; ";
  constexpr const char* kFixed = ", or leave out --elastic";
  const std::string parallel = absl::StrCat("--parallel ", mesh.ToString());
  Mesh whole = mesh;
  if (mesh.pipeline * mesh.tensor > 1) {
    if (mesh.bands() == 1) whole.model_chooses_axis = true;
    (mesh.sequence > 1 ? whole.sequence : whole.patch) *=
        std::exchange(whole.pipeline, 1) * std::exchange(whole.tensor, 1);
    return refuse(parallel, kNeedsWeights, "use ", whole.ToString(), kFixed);
  }
  if (mesh.replica > 1 && mesh.group_size() == 1) {
    whole = {.patch = mesh.replica, .model_chooses_axis = true};
    return refuse(parallel, "ranks regroup only within a replica; use ", whole.ToString(), kFixed);
  }
  if (layout.shard_weights) return refuse("--shard-weights", kNeedsWeights, "leave out either");
  if (layout.patch_mode != PatchMode::kFullSync) {
    return refuse("--patch-mode " + Spell(layout.patch_mode, kPatchModes), kDependsOnLoad,
                  "use --patch-mode full_sync", kFixed);
  }
  if (layout.wire != Wire::kNone) {
    return refuse("--wire " + Spell(layout.wire, kWires), kDependsOnLoad, "use --wire none",
                  kFixed);
  }
  constexpr const char* kNoPipeline = "a team has no pipeline; leave out either";
  if (layout.micro_batches > 1) return refuse("--micro-batches", kNoPipeline);
  if (layout.partition != Layout().partition) return refuse("--partition", kNoPipeline);
  return absl::OkStatus();
}

}  // namespace

absl::Status Layout::Validate() const {
  const std::string given = absl::StrCat("--parallel ", mesh.ToString());
  if (elastic) {
    if (absl::Status status = ValidateElastic(*this); !status.ok()) return status;
  } else if (mesh.model_chooses_axis && mesh.patch > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        given, ": a fixed layout names its axis; use patch or sequence, or add --elastic"));
  }
  if (mesh.patch > 1 && mesh.tensor > 1) {
    Mesh bands = mesh;
    bands.patch *= std::exchange(bands.tensor, 1);
    Mesh slices = mesh;
    slices.tensor *= std::exchange(slices.patch, 1);
    return absl::InvalidArgumentError(
        absl::StrCat(given, ": patch and tensor both split the inside of a layer; use ",
                     bands.ToString(), " or ", slices.ToString()));
  }
  if (mesh.patch > 1 && mesh.sequence > 1) {
    Mesh patches = mesh;
    patches.patch *= std::exchange(patches.sequence, 1);
    Mesh runs = mesh;
    runs.sequence *= std::exchange(runs.patch, 1);
    return absl::InvalidArgumentError(
        absl::StrCat(given, ": patch and sequence both split the image's tokens; use ",
                     runs.ToString(), " or ", patches.ToString()));
  }
  if (shard_weights && mesh.cfg * mesh.bands() == 1) {
    return absl::InvalidArgumentError(
        "--shard-weights: no two workers of a group hold the same weights; add cfg=2, patch=2 "
        "or sequence=2 to --parallel");
  }
  if (split_scheme != SplitScheme::kRow && patch_mode != PatchMode::kNaive) {
    return absl::InvalidArgumentError(
        absl::StrCat("--split-scheme ", Spell(split_scheme, kSplitSchemes),
                     ": bands that exchange activations are rows; add --patch-mode naive"));
  }
  return CheckPartition(partition, mesh.pipeline);
}

absl::Status Layout::CheckNetwork(const NetworkShape& network) const {
  if (!is_naive() || network.patch_size == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--patch-mode naive: to this model an image is a sequence of tokens, and a run of them is no "
      "image of its own; use another --patch-mode, or sequence in place of patch");
}

absl::Status Layout::CheckQuantize(Quantize quantize) const {
  if (quantize == Quantize::kNone || !shard_weights) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--shard-weights: a shard has one dtype, and --quantize fp8 (or --dtype fp8) has several; "
      "use fp16 or bf16 alone, or split the weights with pipeline or tensor");
}

}  // namespace tessera
