#include "worker/weights/safetensors.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include <ATen/Parallel.h>
#include <absl/strings/str_cat.h>
#include <c10/util/safe_numerics.h>
#include <nlohmann/json.hpp>

#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

const std::map<std::string, at::ScalarType> kScalarTypes = {{"F64", at::kDouble},
                                                            {"F32", at::kFloat},
                                                            {"F16", at::kHalf},
                                                            {"BF16", at::kBFloat16},
                                                            {"I64", at::kLong},
                                                            {"I32", at::kInt},
                                                            {"I16", at::kShort},
                                                            {"I8", at::kChar},
                                                            {"U8", at::kByte},
                                                            {"BOOL", at::kBool},
                                                            {"F8_E4M3", at::kFloat8_e4m3fn},
                                                            {"F8_E5M2", at::kFloat8_e5m2}};

// The library would also make an integer of 1.5, and is undefined for 1e30. What is too large for
// int64_t comes out negative.
std::vector<int64_t> Integers(const std::filesystem::path& path, const std::string& name,
                              const Json& entry, const char* key) {
  const Json& list = entry.at(key);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_integer))) {
    throw ModelError(path, absl::StrCat("has a corrupt header: \"", key, "\" of ", name,
                                        " must be a list of whole numbers"));
  }
  return list.get<std::vector<int64_t>>();
}

// Nothing if a tensor cannot have this shape. Even an empty one has strides, which must not
// overflow.
std::optional<int64_t> ByteCount(const std::vector<int64_t>& shape, at::ScalarType type) {
  auto bytes = static_cast<int64_t>(at::elementSize(type));
  for (const int64_t size : shape) {
    if (size < 0 || (size > 0 && c10::mul_overflows(bytes, size, &bytes))) return std::nullopt;
  }
  return std::count(shape.begin(), shape.end(), 0) == 0 ? bytes : 0;
}

// `data` is what follows the header in `file`.
at::Tensor TensorOf(const std::shared_ptr<InputFile>& file, ByteRange data, const std::string& name,
                    const Json& entry) {
  const std::filesystem::path& path = file->path();
  const auto dtype = entry.at("dtype").get<std::string>();
  const auto type = kScalarTypes.find(dtype);
  if (type == kScalarTypes.end()) {
    throw ModelError(path, absl::StrCat(name, " has the type ", dtype, ", which is not supported"));
  }
  const std::vector<int64_t> shape = Integers(path, name, entry, "shape");
  const std::vector<int64_t> offsets = Integers(path, name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[0] > offsets[1]) {
    throw ModelError(path, absl::StrCat("has a corrupt header: \"data_offsets\" of ", name,
                                        " must be a start and an end, with 0 <= start <= end"));
  }
  if (ByteCount(shape, type->second) != offsets[1] - offsets[0]) {
    throw ModelError(path,
                     absl::StrCat("is corrupt: the shape of ", name, " contradicts its size"));
  }
  const uint64_t begin = offsets[0];
  const uint64_t end = offsets[1];
  if (end > data.size) throw Truncated(path, end - data.size);
  return StoredTensor(file, {data.first + begin, end - begin}, shape, type->second);
}

}  // namespace

TensorMap OpenSafetensors(const std::filesystem::path& path,
                          std::map<std::string, std::string>* metadata) {
  const std::shared_ptr<InputFile> file = InputFile::Open(path, at::get_num_threads());
  uint64_t header_bytes = 0;
  if (file->size() < sizeof header_bytes) throw Truncated(path, sizeof header_bytes - file->size());
  file->Read({0, sizeof header_bytes}, reinterpret_cast<char*>(&header_bytes));
  if (header_bytes > kMaxHeaderBytes) throw ModelError(path, "is not a safetensors file");
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  if (data_start > file->size()) throw Truncated(path, data_start - file->size());

  try {
    const Json header = Json::parse(file->Read({sizeof header_bytes, header_bytes}));
    TensorMap tensors;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") {
        tensors[name] = TensorOf(file, {data_start, file->size() - data_start}, name, entry);
      } else if (metadata != nullptr && !entry.is_null()) {
        entry.get_to(*metadata);
      }
    }
    return tensors;
  } catch (const Json::exception& error) {
    throw ModelError(path, absl::StrCat("has a corrupt header: ", error.what()));
  }
}

}  // namespace tessera::weights
