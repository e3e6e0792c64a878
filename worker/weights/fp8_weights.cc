#include "worker/weights/fp8_weights.h"

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "worker/weights/config.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

// LibTorch converts fp8 bit by bit, at a fraction of a table's speed.
template <typename T>
void DecodeFp8(const uint8_t* bytes, int64_t count, float* out) {
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values = {};
    for (int bits = 0; bits < 256; ++bits) values[bits] = T(bits, T::from_bits());
    return values;
  }();
  for (int64_t i = 0; i < count; ++i) out[i] = kValues[bytes[i]];
}

template <typename T>
void DecodeWider(const uint8_t* bytes, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    T value;
    std::memcpy(&value, bytes + i * sizeof value, sizeof value);
    out[i] = value;
  }
}

// Some converters leave a layer in its wider type, and still give it a scale.
const std::map<at::ScalarType, BlockFormat> kScalableFormats = {
    {at::kFloat8_e4m3fn, {1, 1, DecodeFp8<c10::Float8_e4m3fn>}},
    {at::kFloat8_e5m2, {1, 1, DecodeFp8<c10::Float8_e5m2>}},
    {at::kHalf, {1, 2, DecodeWider<c10::Half>}},
    {at::kBFloat16, {1, 2, DecodeWider<c10::BFloat16>}},
    {at::kFloat, {1, 4, DecodeWider<float>}}};

bool IsStoredInFp8(const at::Tensor& tensor) { return c10::isFloat8Type(tensor.scalar_type()); }

[[noreturn]] void RefuseQuantisation(const WeightFiles& files, const std::string& name,
                                     const std::string& sign) {
  throw ModelError(files.path,
                   absl::StrCat("is quantised as ", name, " (see ", sign,
                                "), which is not implemented: use a bf16, fp8 or GGUF file"));
}

// ComfyUI describes each layer in a JSON object, in the header or in a tensor of bytes.
void RequireFp8(const WeightFiles& files, const Config& description, const std::string& layer) {
  const auto format = description.Get<std::string>("format");
  if (format != "float8_e4m3fn" && format != "float8_e5m2")
    RefuseQuantisation(files, format, layer);
  if (description.Get("convrot", false)) RefuseQuantisation(files, format + " with ConvRot", layer);
}

void RefuseOtherQuantisations(const WeightFiles& files) {
  constexpr int64_t kMaxDescriptionBytes = 64 << 10;
  if (const auto text = files.metadata.find("_quantization_metadata");
      text != files.metadata.end()) {
    const Config layers = Config::Parse(files.path, text->second).Child("layers");
    for (const std::string& layer : layers.Keys()) RequireFp8(files, layers.Child(layer), layer);
  }
  for (const auto& [key, tensor] : files.tensors) {
    for (const auto& [ending, name] : {std::pair(".bitsandbytes__nf4", "nf4"),
                                       {".bitsandbytes__fp4", "fp4"},
                                       {".weight_scale_2", "nvfp4"},
                                       {".qweight", "SVDQuant, AWQ or GPTQ"},
                                       {".weight._data", "Quanto"}}) {
      if (key.ends_with(ending)) RefuseQuantisation(files, name, key);
    }
    if (!key.ends_with(".comfy_quant")) continue;
    if (tensor.scalar_type() != at::kByte || tensor.numel() > kMaxDescriptionBytes)
      throw ModelError(files.path, key + " must be the bytes of a short JSON text");
    const at::Tensor bytes = Load(tensor);
    const std::string_view text(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
    RequireFp8(files, Config::Parse(files.path, text), key);
  }
}

// "a.b.weight" gives "a.b." and "weight".
std::pair<std::string, std::string> SplitAtLastDot(const std::string& key) {
  const size_t last = key.rfind('.') + 1;
  return {key.substr(0, last), key.substr(last)};
}

at::Tensor LoadScales(const WeightFiles& files, const std::string& key, const at::Tensor& weight) {
  const at::Tensor& stored = files.tensors.at(key);
  if (!kScalableFormats.contains(weight.scalar_type()))
    RefuseQuantisation(files, weight.scalar_type() == at::kChar ? "int8" : "packed integers", key);
  const bool is_by_row = weight.dim() > 1 && stored.dim() > 0 && stored.size(0) == weight.size(0) &&
                         stored.numel() == weight.size(0);
  if (!stored.is_floating_point() || (stored.numel() != 1 && !is_by_row))
    RefuseQuantisation(files, "fp8 with a scale for each block", key);
  at::Tensor scales = Load(stored).to(at::kFloat).flatten();
  if (!scales.isfinite().all().item<bool>())
    throw ModelError(files.path, "is corrupt: " + key + " is not finite");
  return scales;
}

}  // namespace

void ResolveFp8Weights(WeightFiles& files) {
  RefuseOtherQuantisations(files);
  TensorMap kept;
  TensorMap scales;  // By weight.
  for (const auto& [key, tensor] : files.tensors) {
    const auto [layer, word] = SplitAtLastDot(key);
    // Activations are quantised, if at all, with scales that are found as they are computed.
    if (word == "input_scale" || word == "scale_input" || word == "comfy_quant" ||
        word == "scaled_fp8")
      continue;
    const auto weight = files.tensors.find(layer + "weight");
    const bool is_beside_weight = weight != files.tensors.end();
    if (is_beside_weight && (word == "weight_scale" || word == "scale_weight")) {
      if (!scales.emplace(weight->first, LoadScales(files, key, weight->second)).second)
        throw ModelError(files.path, weight->first + " has two scales");
      continue;
    }
    // To pass over it would give a wrong image.
    if (is_beside_weight && IsStoredInFp8(weight->second) && absl::StrContains(word, "scale"))
      RefuseQuantisation(files, "fp8 with scales of an unknown kind", key);
    kept.emplace(key, tensor);
  }
  for (auto& [key, tensor] : kept) {
    if (IsStoredInFp8(tensor) || scales.contains(key))
      tensor = Reinterpreted(tensor, kScalableFormats.at(tensor.scalar_type()), scales[key]);
  }
  files.tensors = std::move(kept);
}

}  // namespace tessera::weights
