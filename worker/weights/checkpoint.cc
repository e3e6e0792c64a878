#include "worker/weights/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

// A view. A tensor whose shape does not suit `name` comes back as it is, for the caller to refuse.
at::Tensor Unpack(const at::Tensor& stored, const StoredName& name) {
  at::Tensor upright = name.is_transposed && stored.dim() == 2 ? stored.t() : stored;
  if (name.packing == Packing() || upright.dim() == 0 || upright.size(0) % name.packing.parts != 0)
    return upright;
  const auto [first, count] = RowsOf(name.packing, upright.size(0)).runs.front();
  return upright.narrow(0, first, count);
}

// For a GPU, the CPU's threads fill pinned memory while the GPU fetches the tensor before. From
// pageable memory, one thread would do both in turn.
at::Tensor CopyOut(const at::Tensor& stored, const Selection& selection,
                   const at::TensorOptions& options) {
  if (options.device().is_meta()) return at::empty(Select(stored, selection).sizes(), options);
  const bool pinned = options.device().is_cuda();
  const bool is_wanted_as_stored = stored.is_meta() && stored.dtype() == options.dtype() &&
                                   selection.runs.empty() && stored.is_contiguous() &&
                                   stored.nbytes() == stored.storage().nbytes();
  if (is_wanted_as_stored) return Load(stored, pinned).to(options, /*non_blocking=*/true);
  const at::Tensor part = Select(Load(stored), selection);
  const at::Tensor staged = at::empty(part.sizes(), options.device(at::kCPU).pinned_memory(pinned));
  return staged.copy_(part).to(options, /*non_blocking=*/true);
}

class FileCheckpoint final : public Checkpoint {
 public:
  FileCheckpoint(WeightFiles files, Naming naming)
      : files_(std::move(files)), naming_(std::move(naming)) {
    ExpectAll(files_.tensors);  // So that ranks which load different parts have one digest.
  }

  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const Selection& selection) const override {
    const StoredName found = Find(name);
    const at::Tensor unpacked = Unpack(files_.tensors.at(found.key), found);
    const bool is_filter = unpacked.dim() > 2 && shape.size() == 2 &&
                           unpacked.numel() == unpacked.size(0) * unpacked.size(1);
    const at::Tensor stored = is_filter ? unpacked.flatten(1) : unpacked;
    if (stored.sizes() != shape) {
      throw ModelError(files_.path, c10::str(found.key, " has the shape ", unpacked.sizes(),
                                             ", but config.json calls for ", shape));
    }
    if (!stored.is_floating_point()) {
      throw ModelError(files_.path,
                       found.key + " holds integers: quantised weights are not supported");
    }
    return CopyOut(stored, selection, options);
  }

  int64_t stored_parameters() const override {
    int64_t count = 0;
    for (const auto& [name, tensor] : files_.tensors) count += tensor.numel();
    return count;
  }

  std::string origin() const override {
    if (files_.shards.empty()) return files_.path.string();
    return absl::StrCat(files_.path.string(), " (", absl::StrJoin(files_.shards, ", "), ")");
  }

 private:
  StoredName Find(const std::string& name) const {
    const std::vector<StoredName> candidates = naming_(name);
    for (const StoredName& candidate : candidates) {
      if (files_.tensors.contains(candidate.key)) return candidate;
    }
    throw ModelError(files_.path, "the weight " + candidates.front().key + " is missing");
  }

  WeightFiles files_;
  Naming naming_;
};

class RandomCheckpoint final : public Checkpoint {
 public:
  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const Selection& selection) const override {
    at::Tensor values = at::empty(shape, options.dtype(at::kFloat));
    if (!values.is_meta()) {
      at::Generator generator = at::globalContext().defaultGenerator(values.device()).clone();
      generator.set_current_seed(std::hash<std::string>()(name));
      if (shape.size() > 1) {
        const double fan_in = static_cast<double>(values.numel()) / static_cast<double>(shape[0]);
        values.normal_(0, 1 / std::sqrt(3 * fan_in), generator);
      } else {
        const bool is_norm_scale = name.ends_with("weight");
        values.normal_(is_norm_scale ? 1 : 0, 0.02, generator);
      }
    }
    return Select(values, selection).to(options);
  }

  int64_t stored_parameters() const override { return 0; }
  std::string origin() const override { return "random weights"; }
};

}  // namespace

at::Tensor Select(const at::Tensor& whole, const Selection& selection) {
  if (selection.runs.empty()) return whole;
  std::vector<at::Tensor> parts;
  parts.reserve(selection.runs.size());
  for (const auto [first, count] : selection.runs) {
    parts.push_back(whole.narrow(selection.dim, first, count));
  }
  return at::cat(parts, selection.dim);
}

Selection RowsOf(Packing packing, int64_t stored_rows) {
  const int64_t each = stored_rows / packing.parts;
  const int64_t wrapped = std::max(0, packing.first + packing.count - packing.parts);
  Selection rows = {.runs = {{packing.first * each, (packing.count - wrapped) * each}}};
  if (wrapped > 0) rows.runs.push_back({0, wrapped * each});
  return rows;
}

std::shared_ptr<const Checkpoint> Checkpoint::Of(WeightFiles files, Naming naming) {
  return std::make_shared<FileCheckpoint>(std::move(files), std::move(naming));
}

std::shared_ptr<const Checkpoint> Checkpoint::Random() {
  return std::make_shared<RandomCheckpoint>();
}

}  // namespace tessera::weights
