#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/checkpoint.h"

namespace tessera::weights {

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

  at::Tensor Get(const std::string& name, at::IntArrayRef shape) const;

  // A layer passes each tensor that it will hold, once in its final form, through Keep. A view made
  // by KeptIn adds them to `kept`, for a caller that manages their memory.
  at::Tensor Keep(at::Tensor parameter) const;
  Weights KeptIn(std::vector<at::Tensor>& kept) const;
  bool are_managed() const { return kept_ != nullptr; }

  Site site() const { return {prefix_.substr(0, prefix_.size() - 1), selection_}; }
  const at::TensorOptions& options() const { return options_; }

  // What this object, its copies and its scopes have handed out so far.
  int64_t parameters_read() const { return ledger_->parameters; }
  int64_t bytes_read() const;
  const Shapes& shapes_read() const { return ledger_->shapes; }

 private:
  struct Ledger {
    int64_t parameters = 0;
    int64_t bytes_saved = 0;
    Shapes shapes;
  };

  std::shared_ptr<const Checkpoint> checkpoint_;
  at::TensorOptions options_;
  std::string prefix_;
  Selection selection_;
  int64_t whole_size_ = 0;
  bool fp8_products_ = false;
  bool spare_copies_ = false;
  std::vector<at::Tensor>* kept_ = nullptr;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
};

}  // namespace tessera::weights
