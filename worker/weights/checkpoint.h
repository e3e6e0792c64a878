#pragma once

#include <memory>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/weights/naming.h"
#include "worker/weights/weight_files.h"

namespace tessera::weights {

// Some runs of indices along one dimension, laid end to end. With no runs, everything.
struct Selection {
  struct Run {
    int64_t first;
    int64_t count;
  };

  int64_t dim = 0;
  std::vector<Run> runs;
};

// Touches only the selected elements.
at::Tensor Select(const at::Tensor& whole, const Selection& selection);

// Where a packed parameter lies in a tensor of so many rows, which its parts must divide.
Selection RowsOf(Packing packing, int64_t stored_rows);

// The parameters of one of a model's components, by their names in diffusers or transformers.
class Checkpoint {
 public:
  // Finds each parameter among the tensors of `files` by `naming`, and ignores the other tensors.
  static std::shared_ptr<const Checkpoint> Of(WeightFiles files, Naming naming = DiffusersNaming);

  // One component of a file that has several, each under a prefix.
  static std::shared_ptr<const Checkpoint> Under(const WeightFiles& files,
                                                 const std::string& prefix, Naming naming) {
    return Of(files.Under(prefix), Prefixed(prefix, std::move(naming)));
  }

  // Has every parameter, drawn from its name, so that all ranks get the same model. The values
  // keep activations finite, as timings on a GPU require.
  static std::shared_ptr<const Checkpoint> Random();

  virtual ~Checkpoint() = default;

  // Returns a copy of the selected part of a parameter, made with `options`; on the meta device it
  // only checks it. A 1x1 convolution's weight may be asked for as a matrix. Throws ModelError if
  // it is missing or has another shape, or if its file has changed since it was opened.
  virtual at::Tensor Read(const std::string& name, at::IntArrayRef shape,
                          const at::TensorOptions& options, const Selection& selection) const = 0;

  // How many numbers it stores; 0 if it stores none.
  virtual int64_t stored_parameters() const = 0;

  // Where the parameters come from, for the log.
  virtual std::string origin() const = 0;
};

}  // namespace tessera::weights
