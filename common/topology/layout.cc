#include "common/topology/layout.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "common/topology/partition.h"

namespace tessera {

absl::Status Layout::Validate() const {
  const std::string given = absl::StrCat("--parallel ", mesh.ToString());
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
