// The most that a request may ask for. A model may allow less.
#pragma once

#include <cstdint>

#include <absl/status/status.h>

#include "common/base/extent.h"

namespace tessera {

inline constexpr int32_t kMaxSide = 8192;
inline constexpr int64_t kMaxPixels = int64_t{4096} * 4096;
inline constexpr int32_t kMaxSteps = 1000;
inline constexpr float kMaxGuidance = 100;
inline constexpr int32_t kMaxCount = 64;
inline constexpr int32_t kMaxCacheInterval = 20;
inline constexpr float kMaxCacheThreshold = 1;
inline constexpr float kMaxHiresScale = 4;
inline constexpr int32_t kMaxPromptBytes = 32 * 1024;

inline constexpr int32_t kMaxFrames = 1025;
inline constexpr int32_t kMaxFrameRate = 120;
inline constexpr int64_t kMaxVideoPixels = int64_t{1} << 28;  // Holds 257 frames of 1280x736.

inline constexpr int32_t kDefaultTokens = 64;
inline constexpr float kMaxTemperature = 100;
inline constexpr int32_t kMaxStopStrings = 16;
inline constexpr int32_t kMaxStopBytes = 256;

inline constexpr int32_t kMaxRequestBytes = 32 << 20;
// Of a request in any encoding, counting each element of a list and each nested field. The largest
// valid one has under a hundred, and each may cost a hundred times the bytes that it came in.
inline constexpr int kMaxRequestFields = 1024;
inline constexpr int64_t kMaxUploadPixels = int64_t{8192} * 8192;
inline constexpr int32_t kMaxLoras = 8;
inline constexpr int32_t kMaxControls = 4;
inline constexpr float kMaxScale = 100;  // Of a LoRA or a control, either way from 0.
// Of all open requests together, as sent and as decoded.
inline constexpr int64_t kMaxHeldUploadBytes = int64_t{2} << 30;

// Names the side, its limit and the nearest size that would do.
absl::Status CheckSize(Extent size, int64_t multiple, int64_t max_pixels = kMaxPixels);
// The same for the length of a video of a sound size: one more than a multiple of `multiple`.
absl::Status CheckFrames(int64_t frames, Extent size, int64_t multiple,
                         int64_t max_frames = kMaxFrames);

}  // namespace tessera
