#include "worker/weights/safetensors.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include <absl/strings/str_cat.h>
#include <c10/util/safe_numerics.h>
#include <nlohmann/json.hpp>

#include "worker/weights/mapped_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

const std::map<std::string, at::ScalarType> kScalarTypes = {
    {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf},  {"BF16", at::kBFloat16},
    {"I64", at::kLong},   {"I32", at::kInt},   {"I16", at::kShort}, {"I8", at::kChar},
    {"U8", at::kByte},    {"BOOL", at::kBool}};

ModelError Truncated(const std::filesystem::path& path, uint64_t missing_bytes) {
  return {path, absl::StrCat("is truncated, at least ", missing_bytes,
                             " bytes short: download it again")};
}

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
at::Tensor View(const std::filesystem::path& path, const MappedFile& file, std::string_view data,
                const std::string& name, const Json& entry) {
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
  const int64_t begin = offsets[0];
  const int64_t end = offsets[1];
  if (ByteCount(shape, type->second) != end - begin) {
    throw ModelError(path,
                     absl::StrCat("is corrupt: the shape of ", name, " contradicts its size"));
  }
  if (end > std::ssize(data)) throw Truncated(path, end - data.size());

  const char* first = data.data() + begin;
  // Early writers did not pad the header, and ATen's kernels need aligned elements.
  if (reinterpret_cast<uintptr_t>(first) % at::elementSize(type->second) != 0) {
    at::Tensor aligned = at::empty(shape, type->second);
    // Not memcpy: an empty tensor's pointer is null.
    std::copy(first, data.data() + end, static_cast<char*>(aligned.data_ptr()));
    return aligned;
  }
  return at::from_blob(
      const_cast<char*>(first), shape, [file](void*) {}, type->second);
}

}  // namespace

TensorMap MapSafetensors(const std::filesystem::path& path,
                         std::map<std::string, std::string>* metadata) {
  const MappedFile file(path);
  std::string_view rest = file.bytes();
  uint64_t header_bytes = 0;
  if (rest.size() < sizeof header_bytes) throw Truncated(path, sizeof header_bytes - rest.size());
  std::memcpy(&header_bytes, rest.data(), sizeof header_bytes);
  rest.remove_prefix(sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) throw ModelError(path, "is not a safetensors file");
  if (header_bytes > rest.size()) throw Truncated(path, header_bytes - rest.size());

  try {
    const Json header = Json::parse(rest.substr(0, header_bytes));
    rest.remove_prefix(header_bytes);
    TensorMap tensors;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") {
        tensors[name] = View(path, file, rest, name, entry);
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
