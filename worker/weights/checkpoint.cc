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

// A view of a stored tensor in as many dimensions as `shape`, if that takes only adding or dropping
// ones of size 1: a 1x1 convolution is a matrix, and GGUF files keep one row as a vector.
at::Tensor WithDimensionsOf(const at::Tensor& stored, at::IntArrayRef shape) {
  if (shape.size() != 2) return stored;
  if (stored.dim() == 1 && shape[0] == 1) return stored.unsqueeze(0);
  const bool is_filter = stored.dim() > 2 && stored.numel() == stored.size(0) * stored.size(1);
  return is_filter ? stored.flatten(1) : stored;
}

int64_t LengthOf(const Selection& selection) {
  int64_t length = 0;
  for (const Selection::Run& run : selection.runs) length += run.count;
  return length;
}

// The rows that `inner` picks from those that `outer` picks.
Selection Compose(const Selection& outer, const Selection& inner) {
  TORCH_CHECK(std::ranges::all_of(inner.runs,
                                  [&](const Selection::Run& run) {
                                    return run.first >= 0 && run.count >= 0 &&
                                           run.first + run.count <= LengthOf(outer);
                                  }),
              "a selection reaches outside its parameter");
  Selection composed;
  for (const auto [first, count] : inner.runs) {
    int64_t passed = 0;
    for (const Selection::Run& run : outer.runs) {
      const int64_t from = std::max(first, passed);
      const int64_t to = std::min(first + count, passed + run.count);
      if (from < to) composed.runs.push_back({run.first + from - passed, to - from});
      passed += run.count;
    }
  }
  return composed;
}

// The selected part of the parameter that is `rows` of a stored tensor. Only the rows that it needs
// are read. For a GPU, the CPU's threads fill pinned memory while the GPU fetches the tensor
// before. From pageable memory, one thread would do both in turn.
at::Tensor CopyOut(const at::Tensor& stored, Selection rows, Selection selection,
                   const at::TensorOptions& options) {
  // So many are decoded at a time, which keeps them in the cache and their memory in the heap.
  constexpr int64_t kSlabValues = 1 << 21;
  if (selection.dim == 0 && !selection.runs.empty())
    rows = Compose(rows, std::exchange(selection, {}));
  std::vector<int64_t> shape = stored.sizes().vec();
  shape[0] = LengthOf(rows);
  if (!selection.runs.empty()) shape.at(selection.dim) = LengthOf(selection);
  if (options.device().is_meta()) return at::empty(shape, options);

  const bool pinned = options.device().is_cuda();
  const bool is_wanted_as_stored = stored.is_meta() && !IsEncoded(stored) &&
                                   stored.is_contiguous() && stored.dtype() == options.dtype() &&
                                   rows.runs.size() == 1 && selection.runs.empty();
  if (is_wanted_as_stored) {
    return Load(stored.narrow(0, rows.runs[0].first, shape[0]), pinned)
        .to(options, /*non_blocking=*/true);
  }
  const at::Tensor staged = at::empty(shape, options.device(at::kCPU).pinned_memory(pinned));
  const int64_t slab = IsEncoded(stored) && stored.is_contiguous()
                           ? std::max<int64_t>(1, kSlabValues / stored.stride(0))
                           : stored.size(0);
  int64_t filled = 0;
  for (const auto [first, count] : rows.runs) {
    for (int64_t done = 0; done < count; done += slab) {
      const int64_t length = std::min(slab, count - done);
      staged.narrow(0, filled, length)
          .copy_(Select(Load(stored.narrow(0, first + done, length)), selection));
      filled += length;
    }
  }
  return staged.to(options, /*non_blocking=*/true);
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
    const at::Tensor& whole = files_.tensors.at(found.key);
    const at::Tensor upright = found.is_transposed && whole.dim() == 2 ? whole.t() : whole;
    const at::Tensor stored = WithDimensionsOf(upright, shape);
    std::vector<int64_t> fused = shape.vec();
    if (!fused.empty()) fused[0] = shape[0] * found.packing.parts / found.packing.count;
    if (stored.sizes() != fused || (!fused.empty() && fused[0] % found.packing.parts != 0)) {
      throw ModelError(files_.path,
                       c10::str(found.key, " has the shape ", upright.sizes(),
                                ", but config.json calls for ", at::IntArrayRef(fused)));
    }
    if (!stored.is_floating_point()) {
      throw ModelError(
          files_.path,
          found.key + " holds integers: of quantised weights, only fp8 and GGUF are implemented");
    }
    if (shape.empty()) return CopyOut(stored.unsqueeze(0), RowsOf({}, 1), {}, options).squeeze(0);
    return CopyOut(stored, RowsOf(found.packing, fused[0]), selection, options);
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
