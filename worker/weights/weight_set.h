// Gathers the final forms of a model's weights while its layers are built, so that several networks
// can share them, and so that they can wait in host memory.
#pragma once

#include <any>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/checkpoint.h"
#include "worker/weights/pages.h"

namespace tessera::weights {

// What the layers hold of one checkpoint in one dtype.
//
// A set that `parks` keeps the values in host memory, and gives the layers *placeholders*: tensors
// on the device that have no memory until the set's owner puts some under their storages. On the
// meta device it only notes their sizes.
class WeightSet {
 public:
  // Queues a copy of some values into a contiguous tensor on the device.
  using Fetch = std::function<void(const at::Tensor&)>;

  // A storage, or its values, or both.
  struct Piece {
    int64_t bytes = 0;
    std::vector<Pages> values;  // End to end.
    c10::Storage storage;
  };
  struct Stowed : Piece {
    std::shared_ptr<Fetch> fetch;  // For the owner to fill in.
  };
  struct Scratch {
    c10::Storage storage;
    std::function<void()> on_lost;  // May be null.
  };

  WeightSet(at::Device device, bool parks) : device_(device), parks_(parks) {}

  bool parks() const { return parks_; }
  // What Weights::Once has made.
  std::map<std::string, std::any>& made() { return made_; }

  // The rest is for a set that parks.

  // Takes the values of a tensor on any device, and returns its placeholder.
  at::Tensor Park(const at::Tensor& tensor);
  // As at::cat, of contiguous placeholders, which become views of the result.
  at::Tensor Join(const std::vector<at::Tensor>& parts);
  // Takes the values of a tensor that is to have no place of its own on the device.
  Fetch Stow(const at::Tensor& tensor);
  // A placeholder of such a shape and layout, which has no values.
  at::Tensor NewScratch(const at::Tensor& like) const;
  // Has the owner find memory for that, or for any other tensor whose values need not last, at the
  // size that it has by then. `on_lost` is called whenever they may have been overwritten.
  void AddScratch(const at::Tensor& tensor, std::function<void()> on_lost = nullptr);

  std::vector<Piece>& parked() { return parked_; }
  std::vector<Stowed>& stowed() { return stowed_; }
  std::vector<Scratch>& scratch() { return scratch_; }

 private:
  at::Tensor Placeholder(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) const;

  at::Device device_;
  bool parks_;
  std::map<std::string, std::any> made_;
  std::vector<Piece> parked_;
  std::vector<Stowed> stowed_;
  std::vector<Scratch> scratch_;
};

// While this lasts, every Weights that its thread makes for `device` belongs to one of its sets.
// The checkpoints must outlast it.
class WeightCollector {
 public:
  WeightCollector(at::Device device, bool parks);
  WeightCollector(const WeightCollector&) = delete;
  ~WeightCollector();

  // Null if this thread has no collector for the device.
  static WeightSet* SetFor(const Checkpoint* checkpoint, const at::TensorOptions& options);

  // In the order of their first use.
  std::deque<WeightSet>& sets() { return sets_; }

 private:
  WeightCollector* outer_;
  at::Device device_;
  bool parks_;
  std::deque<WeightSet> sets_;
  std::map<std::tuple<const Checkpoint*, at::ScalarType>, WeightSet*> by_source_;
};

}  // namespace tessera::weights
