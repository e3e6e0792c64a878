#include "worker/weights/stored_tensor.h"

#include <algorithm>
#include <optional>
#include <utility>

#include <ATen/TensorIterator.h>
#include <absl/strings/str_cat.h>

namespace tessera::weights {
namespace {

struct Location {
  std::shared_ptr<InputFile> file;
  ByteRange range;
  std::optional<BlockFormat> format;
  at::Tensor scales;  // Each for an equal share of the values, if defined.
};

void DeleteLocation(void* location) { delete static_cast<Location*>(location); }

// Null unless the tensor is stored.
const Location* LocationOf(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().cast_context<Location>(DeleteLocation);
}

at::Tensor TensorAt(Location location, at::IntArrayRef shape, at::ScalarType type) {
  return at::for_blob(nullptr, shape)
      .context(new Location(std::move(location)), DeleteLocation)
      .options(at::dtype(type).device(at::kMeta))
      .target_device(at::Device(at::kMeta))
      .make_tensor();
}

// `values` are those of the stored tensor from `first` on.
void ApplyScales(const Location& stored, int64_t first, const at::Tensor& values) {
  const auto all =
      static_cast<int64_t>(stored.range.size) / stored.format->bytes * stored.format->values;
  const int64_t each = all / stored.scales.numel();
  const float* scales = stored.scales.const_data_ptr<float>();
  for (int64_t done = 0; done < values.numel();) {
    const int64_t count = std::min(each - (first + done) % each, values.numel() - done);
    values.narrow(0, done, count).mul_(scales[(first + done) / each]);
    done += count;
  }
}

// The values of `count` blocks from `first` on.
at::Tensor DecodeBlocks(const Location& stored, int64_t first, int64_t count, bool pinned) {
  const BlockFormat format = *stored.format;
  const at::Tensor bytes = at::empty({count * format.bytes}, at::kByte);
  stored.file->ReadPart(stored.range, {static_cast<uint64_t>(first * format.bytes), bytes.nbytes()},
                        static_cast<char*>(bytes.data_ptr()));
  at::Tensor values =
      at::empty({count * format.values}, at::dtype(at::kFloat).pinned_memory(pinned));
  // Over each block's first byte and first value, on LibTorch's threads. at::parallel_for would
  // have only one, in a program that is not itself compiled for OpenMP.
  at::TensorIteratorConfig()
      .check_all_same_dtype(false)
      .add_owned_output(values.as_strided({count}, {format.values}))
      .add_owned_const_input(bytes.as_strided({count}, {format.bytes}))
      .build()
      .for_each(
          [&](char** starts, const int64_t*, int64_t blocks) {
            format.decode(reinterpret_cast<const uint8_t*>(starts[1]), blocks,
                          reinterpret_cast<float*>(starts[0]));
          },
          at::internal::GRAIN_SIZE / format.values);
  if (stored.scales.defined()) ApplyScales(stored, first * format.values, values);
  return values;
}

}  // namespace

at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        at::ScalarType type) {
  return TensorAt({std::move(file), range}, shape, type);
}

at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        BlockFormat format) {
  return TensorAt({std::move(file), range, format}, shape, at::kFloat);
}

at::Tensor Reinterpreted(const at::Tensor& stored, BlockFormat format, at::Tensor scales) {
  const Location* plain = LocationOf(stored);
  return TensorAt({plain->file, plain->range, format, std::move(scales)}, stored.sizes(),
                  at::kFloat);
}

bool IsEncoded(const at::Tensor& tensor) {
  const Location* stored = LocationOf(tensor);
  return stored != nullptr && stored->format;
}

at::Tensor Load(const at::Tensor& tensor, bool pinned) {
  const Location* stored = LocationOf(tensor);
  if (stored == nullptr) return tensor;
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  const int64_t first = tensor.storage_offset();
  int64_t last = first;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  if (stored->format) {
    const int64_t each = stored->format->values;
    return DecodeBlocks(*stored, first / each, last / each - first / each + 1, pinned)
        .as_strided(tensor.sizes(), tensor.strides(), first % each);
  }
  const at::Tensor values =
      at::empty({last - first + 1}, at::dtype(tensor.dtype()).pinned_memory(pinned));
  stored->file->ReadPart(stored->range,
                         {static_cast<uint64_t>(first * values.element_size()), values.nbytes()},
                         static_cast<char*>(values.data_ptr()));
  return values.as_strided(tensor.sizes(), tensor.strides());
}

TensorMap LoadAll(TensorMap tensors) {
  for (auto& [name, tensor] : tensors) tensor = Load(tensor);
  return tensors;
}

void ExpectAll(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (const Location* stored = LocationOf(tensor)) stored->file->Expect(stored->range);
  }
}

ModelError Truncated(const std::filesystem::path& path, uint64_t missing_bytes) {
  return {path, absl::StrCat("is truncated, at least ", missing_bytes,
                             " bytes short: download it again")};
}

}  // namespace tessera::weights
