// A stored tensor is a meta tensor that knows where in a file its values lie. Its shape and type
// are at hand, views of it cost nothing, and only Load reads the file, which it keeps open.
#pragma once

#include <memory>

#include <ATen/ATen.h>

#include "worker/weights/input_file.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {

at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        at::ScalarType type);

// The values of a stored tensor, or of a view of one, in new host memory. Any other tensor comes
// back as it is. Throws ModelError if the file has changed.
at::Tensor Load(const at::Tensor& tensor, bool pinned = false);
TensorMap LoadAll(TensorMap tensors);

// InputFile::Expect, for those that are stored.
void ExpectAll(const TensorMap& tensors);

}  // namespace tessera::weights
