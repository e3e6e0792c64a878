#include "worker/weights/checkpoint.h"

#include <cmath>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <absl/strings/str_cat.h>

#include "worker/weights/config.h"
#include "worker/weights/mapped_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {
namespace {

namespace fs = std::filesystem;

// Touches only the selected elements.
at::Tensor Select(const at::Tensor& whole, const Selection& selection) {
  if (selection.runs.empty()) return whole;
  std::vector<at::Tensor> parts;
  parts.reserve(selection.runs.size());
  for (const auto [first, count] : selection.runs) {
    parts.push_back(whole.narrow(selection.dim, first, count));
  }
  return at::cat(parts, selection.dim);
}

class FileCheckpoint final : public Checkpoint {
 public:
  FileCheckpoint(fs::path file, TensorMap tensors)
      : file_(std::move(file)), tensors_(std::move(tensors)) {}

  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const Selection& selection) const override {
    const auto entry = tensors_.find(name);
    if (entry == tensors_.end()) throw ModelError(file_, "the weight " + name + " is missing");
    at::Tensor stored = entry->second;
    if (stored.dim() == 4 && shape.size() == 2) stored = stored.squeeze({2, 3});
    if (stored.sizes() != shape) {
      throw ModelError(file_, c10::str(name, " has the shape ", entry->second.sizes(),
                                       ", but config.json calls for ", shape));
    }
    if (!stored.is_floating_point()) {
      throw ModelError(file_, name + " holds integers: quantised weights are not supported");
    }
    return Select(stored, selection).to(options, /*non_blocking=*/false, /*copy=*/true);
  }

  int64_t stored_parameters() const override {
    int64_t count = 0;
    for (const auto& [name, tensor] : tensors_) count += tensor.numel();
    return count;
  }

  std::string origin() const override { return file_.string(); }

 private:
  fs::path file_;
  TensorMap tensors_;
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

TensorMap MapShards(const fs::path& index) {
  const Config shard_of = Config::Read(index).Child("weight_map");
  std::set<std::string> shards;
  for (const std::string& name : shard_of.Keys()) shards.insert(shard_of.Get<std::string>(name));
  TensorMap tensors;
  for (const std::string& shard : shards)
    tensors.merge(MapSafetensors(index.parent_path() / shard));
  return tensors;
}

}  // namespace

std::shared_ptr<const Checkpoint> Checkpoint::Open(const fs::path& folder, const std::string& stem,
                                                   bool prefer_fp16) {
  std::vector<std::string> variants = {"", ".fp16"};
  if (prefer_fp16) std::swap(variants[0], variants[1]);
  for (const std::string& variant : variants) {
    const fs::path whole = folder / absl::StrCat(stem, variant, ".safetensors");
    if (IsListed(whole)) return std::make_shared<FileCheckpoint>(whole, MapSafetensors(whole));
    const fs::path index = folder / absl::StrCat(stem, ".safetensors.index", variant, ".json");
    if (IsListed(index)) return std::make_shared<FileCheckpoint>(index, MapShards(index));
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".bin" || file.extension() == ".ckpt") {
      throw ModelError(file,
                       "is a pickle, which can run code and is never opened: use the "
                       "model's safetensors files");
    }
  }
  throw ModelError(folder, absl::StrCat("has no ", stem, ".safetensors: download the weights, or ",
                                        "pass --random-weights to time the model without them"));
}

std::shared_ptr<const Checkpoint> Checkpoint::Random() {
  return std::make_shared<RandomCheckpoint>();
}

}  // namespace tessera::weights
