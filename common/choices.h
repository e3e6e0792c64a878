// The enumerations that users choose from on the command line, with their spellings.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

namespace tessera {

enum class DeviceKind : uint8_t { kCpu, kCuda };
enum class Dtype : uint8_t { kFp32, kFp16, kBf16 };

// What the bands of a picture know of each other after warm-up. See docs/parallelism.md.
enum class PatchMode : uint8_t {
  kCorrectedAsyncGn,
  kStaleGn,
  kSyncGn,
  kSeparateGn,
  kNoSync,
  kFullSync,
};

template <typename Enum>
using Spellings = std::map<std::string, Enum>;

inline const Spellings<DeviceKind> kDeviceKinds = {{"cpu", DeviceKind::kCpu},
                                                   {"cuda", DeviceKind::kCuda}};
inline const Spellings<Dtype> kDtypes = {
    {"fp32", Dtype::kFp32}, {"fp16", Dtype::kFp16}, {"bf16", Dtype::kBf16}};
inline const Spellings<PatchMode> kPatchModes = {
    {"corrected_async_gn", PatchMode::kCorrectedAsyncGn},
    {"stale_gn", PatchMode::kStaleGn},
    {"sync_gn", PatchMode::kSyncGn},
    {"separate_gn", PatchMode::kSeparateGn},
    {"no_sync", PatchMode::kNoSync},
    {"full_sync", PatchMode::kFullSync}};

template <typename Enum>
const std::string& Spell(Enum value, const Spellings<Enum>& spellings) {
  for (const auto& [name, known] : spellings) {
    if (known == value) return name;
  }
  throw std::logic_error("an enumerator has no spelling");
}

}  // namespace tessera
