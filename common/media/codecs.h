// What each format's file gives to image.cc.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "common/media/image.h"

namespace tessera::media {

// An image as its file stores it.
struct StoredImage {
  Extent extent;
  int channels = 0;  // RGB, or RGBA that is not premultiplied.
  std::string pixels;
  int orientation = 1;  // See ExifOrientation.
};

// Each reader asks this before it allocates.
absl::Status CheckStoredSize(Extent extent, int64_t max_pixels);

// `format` is a name for people, such as "PNG".
absl::Status TruncatedError(const std::string& format);
absl::Status CorruptError(const std::string& format, const std::string& reason);

absl::StatusOr<StoredImage> ReadPng(const std::string& file, int64_t max_pixels);
absl::StatusOr<StoredImage> ReadJpeg(const std::string& file, int64_t max_pixels);
absl::StatusOr<StoredImage> ReadWebp(const std::string& file, int64_t max_pixels);

absl::StatusOr<std::string> WritePng(const uint8_t* rgb, Extent extent,
                                     const std::string& settings);
absl::StatusOr<std::string> WriteJpeg(const uint8_t* rgb, Extent extent, const Encoding& encoding);
absl::StatusOr<std::string> WriteWebp(const uint8_t* rgb, Extent extent, const Encoding& encoding);

// The Encoding::settings of a file from WritePng. Empty for any other file.
std::string SettingsOfPng(const std::string& file);
// Adds Encoding::settings to a still or animated WebP file.
absl::StatusOr<std::string> WebpWithSettings(std::string file, const std::string& settings);

}  // namespace tessera::media
