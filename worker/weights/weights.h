#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/checkpoint.h"

namespace tessera::weights {

class WeightSet;

using Shapes = std::map<std::string, std::vector<int64_t>>;  // By parameter.
int64_t ParametersOf(const Shapes& shapes);

// Where in its checkpoint a layer's weight came from.
struct Site {
  std::string layer;
  Selection selection;
};

// A checkpoint seen through a name prefix, so that a model reads like its checkpoint:
//
//   weights.Scope("resnets", 0).Scope("conv1").Get("bias", {320})
//
// Cheap to copy. Parameters land on the device, and in the dtype, of `options`.
class Weights {
 public:
  Weights(std::shared_ptr<const Checkpoint> checkpoint, const at::TensorOptions& options);

  Weights Scope(const std::string& name) const;
  Weights Scope(const std::string& name, int64_t index) const;

  // A view in which parameters have only the selected part of the `whole_size` indices of a
  // dimension, and are asked for by that smaller shape. Those without the dimension stay whole.
  // A view of one run may be sliced again along the same dimension.
  Weights Sliced(int64_t whole_size, Selection selection) const;

  // A view whose layers are to keep their matrices in fp8 where they can. They say what that saves.
  Weights WithFp8Products() const;
  bool has_fp8_products() const { return fp8_products_; }
  void NoteBytesSaved(int64_t bytes) const { ledger_->bytes_saved += bytes; }

  // A view whose layers keep room for a second copy of their weights, to merge adapters into.
  Weights WithSpareCopies() const;
  bool has_spare_copies() const { return spare_copies_; }

  // A parameter that is held as it is stored. Compute nothing from it while building: it may have
  // no memory yet.
  at::Tensor Get(const std::string& name, at::IntArrayRef shape) const;

  // A layer that packs its parameters does so within Once: it Reads them, and passes each tensor
  // that it will hold, in its final form, through Keep.
  at::Tensor Read(const std::string& name, at::IntArrayRef shape) const;
  at::Tensor Keep(at::Tensor parameter) const;
  // Returns make(), or under a WeightCollector a copy of what an earlier call for this scope made.
  template <typename Make>
  auto Once(const std::string& name, const Make& make) const {
    if (set() == nullptr) return make();
    std::any& made = MadeFor(name);
    if (!made.has_value()) made = make();
    return std::any_cast<decltype(make())>(made);
  }
  bool HasMade(const std::string& name) const { return set() && MadeFor(name).has_value(); }
  // A view for packing that needs no device. It Reads to the host if Keep would take it there.
  Weights Staged() const;
  // Null unless Keep parks the tensors there.
  WeightSet* parking() const;
  // A view that belongs to no WeightSet.
  Weights Apart() const;

  // A view that adds what it keeps to `kept`, for a caller that manages their memory.
  Weights KeptIn(std::vector<at::Tensor>& kept) const;
  bool are_managed() const { return kept_ != nullptr; }

  Site site() const { return {prefix_.substr(0, prefix_.size() - 1), selection_}; }
  const at::TensorOptions& options() const { return options_; }

  // What this object, its copies and its scopes have read so far.
  int64_t parameters_read() const { return ledger_->parameters; }
  int64_t bytes_read() const;
  const Shapes& shapes_read() const { return ledger_->shapes; }

 private:
  struct Ledger {
    int64_t parameters = 0;
    int64_t bytes_saved = 0;
    Shapes shapes;
  };

  WeightSet* set() const { return are_managed() ? nullptr : set_; }
  std::any& MadeFor(const std::string& name) const;

  std::shared_ptr<const Checkpoint> checkpoint_;
  at::TensorOptions options_;
  std::string prefix_;
  Selection selection_;
  int64_t whole_size_ = 0;
  bool fp8_products_ = false;
  bool spare_copies_ = false;
  std::vector<at::Tensor>* kept_ = nullptr;
  WeightSet* set_;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
};

}  // namespace tessera::weights
