// A stored tensor is a meta tensor that knows where in a file its values lie. Its shape and type
// are at hand, views of it cost nothing, and only Load reads the file, which it keeps open.
#pragma once

#include <memory>

#include <ATen/ATen.h>

#include "worker/weights/block_format.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {

at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        at::ScalarType type);
// Of fp32, into which Load decodes the blocks.
at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        BlockFormat format);

// A whole stored tensor's bytes, read in `format` instead. Load multiplies the values by `scales`,
// if defined: fp32 on the host, one for all or one for each row.
at::Tensor Reinterpreted(const at::Tensor& stored, BlockFormat format, at::Tensor scales);

// Whether Load has to decode it, so that it takes more memory than its part of the file.
bool IsEncoded(const at::Tensor& tensor);

// The values of a stored tensor, or of a view of one, in new host memory. It reads from the view's
// first element to its last. Any other tensor comes back as it is. Throws ModelError if the file
// has changed.
at::Tensor Load(const at::Tensor& tensor, bool pinned = false);
TensorMap LoadAll(TensorMap tensors);

// InputFile::Expect, for those that are stored.
void ExpectAll(const TensorMap& tensors);

// For a file that ends before its header says.
ModelError Truncated(const std::filesystem::path& path, uint64_t missing_bytes);

}  // namespace tessera::weights
