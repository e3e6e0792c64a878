#include "worker/weights/stored_tensor.h"

#include <utility>

namespace tessera::weights {
namespace {

struct Location {
  std::shared_ptr<InputFile> file;
  ByteRange range;
};

void DeleteLocation(void* location) { delete static_cast<Location*>(location); }

// Null unless the tensor is stored.
const Location* LocationOf(const at::Tensor& tensor) {
  return tensor.storage().data_ptr().cast_context<Location>(DeleteLocation);
}

}  // namespace

at::Tensor StoredTensor(std::shared_ptr<InputFile> file, ByteRange range, at::IntArrayRef shape,
                        at::ScalarType type) {
  return at::for_blob(nullptr, shape)
      .context(new Location{std::move(file), range}, DeleteLocation)
      .options(at::dtype(type).device(at::kMeta))
      .target_device(at::Device(at::kMeta))
      .make_tensor();
}

at::Tensor Load(const at::Tensor& tensor, bool pinned) {
  const Location* stored = LocationOf(tensor);
  if (stored == nullptr) return tensor;
  const at::Tensor bytes = at::empty({static_cast<int64_t>(stored->range.size)},
                                     at::dtype(at::kByte).pinned_memory(pinned));
  stored->file->Read(stored->range, static_cast<char*>(bytes.data_ptr()));
  return at::empty({0}, tensor.scalar_type())
      .set_(bytes.storage(), tensor.storage_offset(), tensor.sizes(), tensor.strides());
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

}  // namespace tessera::weights
