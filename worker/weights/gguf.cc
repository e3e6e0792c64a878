// The format is described in ggml's docs/gguf.md: a header of typed settings and of the tensors'
// names, shapes and places, then their data. All numbers are little-endian.
#include "worker/weights/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/Parallel.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "worker/weights/ggml_formats.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

constexpr uint64_t kMaxGgufHeaderBytes = 100'000'000;
constexpr uint64_t kMaxEntries = 100'000;  // Of settings, and of tensors.
constexpr uint64_t kMaxNameBytes = 1000;
constexpr uint64_t kMaxDimensions = 8;
constexpr int64_t kMaxValues = int64_t{1} << 48;

// The types of a setting that matter here, and the bytes of each type whose size is fixed.
enum SettingType : uint8_t { kUint16 = 2, kUint32 = 4, kInt32 = 5, kText = 8, kList = 9 };
constexpr std::array<uint64_t, 13> kSettingBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

struct GgmlType {
  const char* name;
  std::optional<at::ScalarType> plain;
  const BlockFormat* format = nullptr;

  bool is_implemented() const { return plain || format != nullptr; }
};

const std::map<uint32_t, GgmlType> kGgmlTypes = {{0, {"F32", at::kFloat}},
                                                 {1, {"F16", at::kHalf}},
                                                 {2, {"Q4_0", {}, &ggml::kQ4Type0}},
                                                 {3, {"Q4_1", {}, &ggml::kQ4Type1}},
                                                 {6, {"Q5_0", {}, &ggml::kQ5Type0}},
                                                 {7, {"Q5_1", {}, &ggml::kQ5Type1}},
                                                 {8, {"Q8_0", {}, &ggml::kQ8Type0}},
                                                 {12, {"Q4_K", {}, &ggml::kQ4K}},
                                                 {13, {"Q5_K", {}, &ggml::kQ5K}},
                                                 {14, {"Q6_K", {}, &ggml::kQ6K}},
                                                 {30, {"BF16", at::kBFloat16}},
                                                 // The rest are here to be refused by name.
                                                 {9, {"Q8_1"}},
                                                 {10, {"Q2_K"}},
                                                 {11, {"Q3_K"}},
                                                 {15, {"Q8_K"}},
                                                 {16, {"IQ2_XXS"}},
                                                 {17, {"IQ2_XS"}},
                                                 {18, {"IQ3_XXS"}},
                                                 {19, {"IQ1_S"}},
                                                 {20, {"IQ4_NL"}},
                                                 {21, {"IQ3_S"}},
                                                 {22, {"IQ2_S"}},
                                                 {23, {"IQ4_XS"}},
                                                 {24, {"I8"}},
                                                 {25, {"I16"}},
                                                 {26, {"I32"}},
                                                 {27, {"I64"}},
                                                 {28, {"F64"}},
                                                 {29, {"IQ1_M"}},
                                                 {34, {"TQ1_0"}},
                                                 {35, {"TQ2_0"}},
                                                 {39, {"MXFP4"}},
                                                 {40, {"NVFP4"}},
                                                 {41, {"Q1_0"}}};

// Reads a header from its start, and never past the file's end or the limit on its size.
class HeaderReader {
 public:
  explicit HeaderReader(InputFile& file) : file_(file) {}

  uint64_t position() const { return position_; }

  [[noreturn]] void Refuse(const std::string& fault) const {
    throw ModelError(file_.path(), "has a corrupt header: " + fault);
  }

  // Both factors are below 2^32, so that they cannot overflow.
  void Skip(uint64_t count, uint64_t bytes_each = 1) {
    if (count > kMaxGgufHeaderBytes || position_ + count * bytes_each > kMaxGgufHeaderBytes)
      Refuse(absl::StrCat("it would be over ", kMaxGgufHeaderBytes, " bytes long"));
    position_ += count * bytes_each;
    if (position_ > file_.size()) throw Truncated(file_.path(), position_ - file_.size());
  }

  template <typename T>
  T Number() {
    T number = 0;
    std::memcpy(&number, Take(sizeof number), sizeof number);
    return number;
  }

  template <typename T>
  uint64_t Count(uint64_t most, const std::string& of_what) {
    const uint64_t count = Number<T>();
    if (count > most)
      Refuse(absl::StrCat("it gives ", count, " ", of_what, ", and ", most, " is the most"));
    return count;
  }

  // It may be quoted in an error.
  std::string Name() {
    const uint64_t size = Count<uint64_t>(kMaxNameBytes, "bytes to a name");
    std::string name(Take(size), size);
    if (!std::ranges::all_of(name, absl::ascii_isprint)) Refuse("a name is not plain ASCII");
    return name;
  }

  void SkipValues(uint32_t type, uint64_t count) {
    if (type >= kSettingBytes.size() || type == kList)
      Refuse(absl::StrCat("a setting has values of the type ", type));
    if (type != kText) return Skip(count, kSettingBytes[type]);
    for (uint64_t i = 0; i < count; ++i) Skip(Number<uint64_t>());
  }

 private:
  // Valid until the next call.
  const char* Take(uint64_t size) {
    constexpr uint64_t kBufferBytes = 64 << 10;
    const uint64_t first = position_;
    Skip(size);
    if (position_ > buffer_first_ + buffer_.size()) {
      buffer_first_ = first;
      buffer_ = file_.Read({first, std::min(kBufferBytes, file_.size() - first)});
    }
    return buffer_.data() + (first - buffer_first_);
  }

  InputFile& file_;
  uint64_t position_ = 0;
  uint64_t buffer_first_ = 0;
  std::string buffer_;
};

struct GgufSettings {
  std::string architecture;
  uint32_t alignment = 32;
  uint16_t files = 1;
  // Of the tensors that ComfyUI-GGUF reshaped so that their rows hold whole blocks.
  std::map<std::string, std::vector<int64_t>> true_shapes;
};

void ReadSetting(HeaderReader& header, GgufSettings& settings) {
  const std::string key = header.Name();
  const auto type = header.Number<uint32_t>();
  if (key == kGgufArchitecture && type == kText) {
    settings.architecture = header.Name();
  } else if (key == "general.alignment") {
    settings.alignment = type == kUint32 ? header.Number<uint32_t>() : 0;
    if (!std::has_single_bit(settings.alignment)) header.Refuse(key + " must be a power of two");
  } else if (key == "split.count" && type == kUint16) {
    settings.files = header.Number<uint16_t>();
  } else if (absl::string_view tensor = key;
             absl::ConsumePrefix(&tensor, "comfy.gguf.orig_shape.")) {
    if (type != kList || header.Number<uint32_t>() != kInt32)
      header.Refuse(key + " must be a list of 32-bit integers");
    std::vector<int64_t>& shape = settings.true_shapes[std::string(tensor)];
    shape.resize(header.Count<uint64_t>(kMaxDimensions, "dimensions in " + key));
    for (int64_t& size : shape) size = header.Number<int32_t>();
  } else if (type == kList) {
    const auto item_type = header.Number<uint32_t>();
    header.SkipValues(item_type, header.Number<uint64_t>());
  } else {
    header.SkipValues(type, 1);
  }
}

// Nothing if a tensor cannot have this shape. Even an empty one has strides, which must not
// overflow.
std::optional<int64_t> ValueCount(const std::vector<int64_t>& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMaxValues / count) return std::nullopt;
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) == 0 ? count : 0;
}

const GgmlType& ImplementedType(const std::filesystem::path& path, const std::string& tensor,
                                uint32_t number) {
  const auto type = kGgmlTypes.find(number);
  if (type != kGgmlTypes.end() && type->second.is_implemented()) return type->second;
  std::vector<std::string> implemented;
  for (const auto& [its_number, other] : kGgmlTypes) {
    if (other.is_implemented()) implemented.emplace_back(other.name);
  }
  throw ModelError(
      path, absl::StrCat(tensor, " has the type ",
                         type == kGgmlTypes.end() ? std::to_string(number) : type->second.name,
                         ", which is not implemented: use a file that has only ",
                         absl::StrJoin(implemented, ", ")));
}

struct GgufEntry {
  std::string name;
  std::vector<int64_t> shape;
  const GgmlType* type = nullptr;
  ByteRange range;  // From the start of the data.
};

GgufEntry ReadEntry(HeaderReader& header, const std::filesystem::path& path,
                    const GgufSettings& settings) {
  GgufEntry entry = {.name = header.Name()};
  entry.shape.resize(header.Count<uint32_t>(kMaxDimensions, "dimensions to " + entry.name));
  // ggml lists the innermost first.
  for (auto size = entry.shape.rbegin(); size != entry.shape.rend(); ++size)
    *size = header.Number<int64_t>();
  entry.type = &ImplementedType(path, entry.name, header.Number<uint32_t>());
  entry.range.first = header.Number<uint64_t>();

  const std::optional<int64_t> values = ValueCount(entry.shape);
  const BlockFormat* format = entry.type->format;
  if (!values || (format != nullptr && *values % format->values != 0))
    header.Refuse(c10::str(entry.name, " cannot have the shape ", at::IntArrayRef(entry.shape),
                           " in ", entry.type->name));
  entry.range.size = format != nullptr ? *values / format->values * format->bytes
                                       : *values * at::elementSize(*entry.type->plain);
  if (entry.range.first > kMaxValues || entry.range.first % settings.alignment != 0)
    header.Refuse(absl::StrCat(entry.name, " cannot start at ", entry.range.first));
  if (const auto given = settings.true_shapes.find(entry.name);
      given != settings.true_shapes.end()) {
    if (ValueCount(given->second) != values)
      header.Refuse("the original shape of " + entry.name + " contradicts its size");
    entry.shape = given->second;
  }
  return entry;
}

}  // namespace

TensorMap OpenGguf(const std::filesystem::path& path,
                   std::map<std::string, std::string>* metadata) {
  constexpr uint32_t kMagic = 0x46554747;  // "GGUF".
  const std::shared_ptr<InputFile> file = InputFile::Open(path, at::get_num_threads());
  HeaderReader header(*file);
  if (header.Number<uint32_t>() != kMagic) throw ModelError(path, "is not a GGUF file");
  if (const auto version = header.Number<uint32_t>(); version != 2 && version != 3) {
    throw ModelError(path, absl::StrCat("is of GGUF version ", version,
                                        ", and only 2 and 3, little-endian, are implemented"));
  }
  const uint64_t tensor_count = header.Count<uint64_t>(kMaxEntries, "tensors");
  const uint64_t setting_count = header.Count<uint64_t>(kMaxEntries, "settings");
  GgufSettings settings;
  for (uint64_t i = 0; i < setting_count; ++i) ReadSetting(header, settings);
  if (settings.files > 1) {
    throw ModelError(path,
                     absl::StrCat("is one of the ", settings.files,
                                  " parts of a model: join them with llama-gguf-split --merge"));
  }
  if (metadata != nullptr && !settings.architecture.empty())
    (*metadata)[kGgufArchitecture] = settings.architecture;

  std::vector<GgufEntry> entries;
  entries.reserve(tensor_count);
  for (uint64_t i = 0; i < tensor_count; ++i) entries.push_back(ReadEntry(header, path, settings));
  std::ranges::sort(entries, {}, &GgufEntry::range);
  const uint64_t data =
      (header.position() + settings.alignment - 1) / settings.alignment * settings.alignment;
  uint64_t end = 0;
  for (const GgufEntry& entry : entries) {
    if (entry.range.first < end) header.Refuse(entry.name + " overlaps another tensor");
    end = entry.range.first + entry.range.size;
  }
  if (!entries.empty() && data + end > file->size())
    throw Truncated(path, data + end - file->size());

  TensorMap tensors;
  for (const auto& [name, shape, type, range] : entries) {
    const ByteRange place = {data + range.first, range.size};
    at::Tensor tensor = type->plain ? StoredTensor(file, place, shape, *type->plain)
                                    : StoredTensor(file, place, shape, *type->format);
    if (!tensors.emplace(name, std::move(tensor)).second) header.Refuse(name + " is there twice");
  }
  return tensors;
}

}  // namespace tessera::weights
