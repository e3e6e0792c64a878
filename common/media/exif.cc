#include "common/media/exif.h"

#include <cstddef>
#include <cstdint>

#include <unicode/unistr.h>

namespace tessera::media {

// EXIF data is a TIFF file: a byte order, 42, and the offset of a directory. That is a count and
// entries of a tag, a type, a count and a value.
int ExifOrientation(std::string_view exif) {
  constexpr size_t kEntryBytes = 12;
  constexpr size_t kOrientationTag = 0x0112;
  constexpr size_t kLongType = 4;
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  // 0 past the end.
  const auto number_at = [&](size_t offset, size_t bytes) {
    size_t number = 0;
    if (offset + bytes > exif.size()) return number;
    for (size_t i = 0; i < bytes; ++i) {
      number =
          number << 8 | static_cast<unsigned char>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
    }
    return number;
  };

  const size_t directory = number_at(4, 4);
  const size_t entries = number_at(directory, 2);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number_at(entry, 2) != kOrientationTag) continue;
    const size_t value = number_at(entry + 8, number_at(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

std::string ExifWithComment(const std::string& utf8) {
  constexpr int32_t kHeadUnits = 28'000;
  constexpr int32_t kTailUnits = 4'000;
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(utf8);
  if (text.length() > kHeadUnits + kTailUnits) {
    text.replaceBetween(text.getChar32Start(kHeadUnits),
                        text.getChar32Limit(text.length() - kTailUnits), u"\u2026");
  }

  std::string exif = "MM";
  const auto put = [&](size_t number, int bytes) {
    while (bytes-- > 0) exif += static_cast<char>(number >> 8 * bytes);
  };
  // One entry, which points just past the directory, and no next directory.
  const auto put_directory = [&](size_t tag, size_t type, size_t count) {
    put(1, 2);
    put(tag, 2);
    put(type, 2);
    put(count, 4);
    put(exif.size() + 8, 4);
    put(0, 4);
  };
  constexpr std::string_view kCharacterCode("UNICODE\0", 8);
  const size_t units = text.length();
  put(42, 2);
  put(8, 4);
  put_directory(/*ExifIFD*/ 0x8769, /*LONG*/ 4, 1);
  put_directory(/*UserComment*/ 0x9286, /*UNDEFINED*/ 7, kCharacterCode.size() + 2 * units);
  exif += kCharacterCode;
  for (int32_t i = 0; i < text.length(); ++i) put(text[i], 2);
  return exif;
}

}  // namespace tessera::media
