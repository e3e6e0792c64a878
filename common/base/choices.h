// The enumerations that users choose from on the command line, with their spellings.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

namespace tessera {

enum class DeviceKind : uint8_t { kCpu, kCuda };
// Of activations, and of the weights that are not quantised.
enum class Dtype : uint8_t { kFp32, kFp16, kBf16 };
// Of the denoiser's layers that LayerShape::TakesFp8.
enum class Quantize : uint8_t { kNone, kFp8 };

struct Precision {
  Dtype dtype = Dtype::kFp32;
  Quantize quantize = Quantize::kNone;

  bool operator==(const Precision&) const = default;
};
// What `--dtype fp8` stands for.
inline constexpr Precision kFp8Precision = {Dtype::kFp16, Quantize::kFp8};

// Whether a GPU runs Tessera's fused forms, or only LibTorch's operations. A CPU has no choice.
enum class Kernels : uint8_t { kFused, kReference };

// Where the text encoders' weights are kept. kAuto is the device, unless it is a GPU short of room.
enum class TextEncoders : uint8_t { kAuto, kDevice, kHost };

// What the bands of an image know of each other after warm-up. See docs/parallelism.md.
enum class PatchMode : uint8_t {
  kCorrectedAsyncGn,
  kStaleGn,
  kSyncGn,
  kSeparateGn,
  kNoSync,
  kFullSync,
  kNaive,
};

enum class SplitScheme : uint8_t { kRow, kColumn, kAlternate };

// Which layers `tensor` splits: kFeedForward leaves attention whole on every rank.
enum class TensorScope : uint8_t { kAll, kFeedForward };

// How activations travel between ranks. A quantised kind's value is its number of bits.
enum class Wire : uint8_t { kNone = 0, kInt8 = 8, kInt4 = 4, kInt2 = 2 };

// On a GPU, a model that prefers bf16 gets that instead, which only a worker can tell.
inline Dtype DefaultDtype(DeviceKind device) {
  return device == DeviceKind::kCuda ? Dtype::kFp16 : Dtype::kFp32;
}

template <typename Enum>
using Spellings = std::map<std::string, Enum>;

inline const Spellings<DeviceKind> kDeviceKinds = {{"cpu", DeviceKind::kCpu},
                                                   {"cuda", DeviceKind::kCuda}};
inline const Spellings<Dtype> kDtypes = {
    {"fp32", Dtype::kFp32}, {"fp16", Dtype::kFp16}, {"bf16", Dtype::kBf16}};
inline const Spellings<Quantize> kQuantizations = {{"none", Quantize::kNone},
                                                   {"fp8", Quantize::kFp8}};
inline const Spellings<Kernels> kKernels = {{"fused", Kernels::kFused},
                                            {"reference", Kernels::kReference}};
inline const Spellings<TextEncoders> kTextEncoders = {{"auto", TextEncoders::kAuto},
                                                      {"device", TextEncoders::kDevice},
                                                      {"host", TextEncoders::kHost}};
inline const Spellings<PatchMode> kPatchModes = {
    {"corrected_async_gn", PatchMode::kCorrectedAsyncGn},
    {"stale_gn", PatchMode::kStaleGn},
    {"sync_gn", PatchMode::kSyncGn},
    {"separate_gn", PatchMode::kSeparateGn},
    {"no_sync", PatchMode::kNoSync},
    {"full_sync", PatchMode::kFullSync},
    {"naive", PatchMode::kNaive}};
inline const Spellings<SplitScheme> kSplitSchemes = {{"row", SplitScheme::kRow},
                                                     {"col", SplitScheme::kColumn},
                                                     {"alternate", SplitScheme::kAlternate}};
inline const Spellings<TensorScope> kTensorScopes = {{"all", TensorScope::kAll},
                                                     {"ff", TensorScope::kFeedForward}};
// Whether it is JSON.
inline const Spellings<bool> kLogFormats = {{"text", false}, {"json", true}};
inline const Spellings<Wire> kWires = {
    {"none", Wire::kNone}, {"int8", Wire::kInt8}, {"int4", Wire::kInt4}, {"int2", Wire::kInt2}};

template <typename Enum>
const std::string& Spell(Enum value, const Spellings<Enum>& spellings) {
  for (const auto& [name, known] : spellings) {
    if (known == value) return name;
  }
  throw std::logic_error("an enumerator has no spelling");
}

// As `--dtype` spells it, which is "fp8" for kFp8Precision.
inline std::string SpellDtype(Precision precision) {
  return precision == kFp8Precision ? "fp8" : Spell(precision.dtype, kDtypes);
}

// For people, from the spellings of `--dtype` and `--quantize`: "fp16", "fp8" or "bf16 with fp8".
inline std::string DescribePrecision(const std::string& dtype, const std::string& quantize) {
  return quantize.empty() || quantize == "none" || quantize == dtype ? dtype
                                                                     : dtype + " with " + quantize;
}

}  // namespace tessera
