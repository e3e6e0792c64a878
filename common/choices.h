// The enumerations that users choose from on the command line, with their spellings.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

namespace tessera {

enum class DeviceKind : uint8_t { kCpu, kCuda };
// kFp8 is fp16, but for the denoiser's layers that LayerShape::TakesFp8.
enum class Dtype : uint8_t { kFp32, kFp16, kBf16, kFp8 };

// What the bands of a picture know of each other after warm-up. See docs/parallelism.md.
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

inline Dtype DefaultDtype(DeviceKind device) {
  return device == DeviceKind::kCuda ? Dtype::kFp16 : Dtype::kFp32;
}

inline bool HasFp16Activations(Dtype dtype) {
  return dtype == Dtype::kFp16 || dtype == Dtype::kFp8;
}

template <typename Enum>
using Spellings = std::map<std::string, Enum>;

inline const Spellings<DeviceKind> kDeviceKinds = {{"cpu", DeviceKind::kCpu},
                                                   {"cuda", DeviceKind::kCuda}};
inline const Spellings<Dtype> kDtypes = {
    {"fp32", Dtype::kFp32}, {"fp16", Dtype::kFp16}, {"bf16", Dtype::kBf16}, {"fp8", Dtype::kFp8}};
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

}  // namespace tessera
