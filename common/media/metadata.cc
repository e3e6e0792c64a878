#include "common/media/metadata.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <optional>

#include <absl/strings/str_cat.h>
#include <unicode/unistr.h>

#include "common/media/codecs.h"
#include "common/media/exif.h"

namespace tessera::media {
namespace {

// Numbers and runs of bytes, which are 0 and empty past the end.
struct ByteView {
  std::string_view Run(size_t offset, size_t size = std::string_view::npos) const {
    return bytes.substr(std::min(offset, bytes.size()), size);
  }

  size_t Number(size_t offset, size_t size) const {
    const std::string_view run = Run(offset, size);
    size_t number = 0;
    for (size_t i = 0; run.size() == size && i < size; ++i)
      number = number << 8 | static_cast<unsigned char>(run[is_big_endian ? i : size - 1 - i]);
    return number;
  }

  std::string_view bytes;
  bool is_big_endian = true;
};

absl::Status SettingsTooLong() {
  return absl::InvalidArgumentError(
      absl::StrCat("the file's recipe is longer than ", kMaxSettingsBytes, " bytes"));
}

absl::StatusOr<std::string> SettingsFrom(std::string_view bytes, const char* charset) {
  if (bytes.size() > kMaxSettingsBytes) return SettingsTooLong();
  std::string text;
  icu::UnicodeString(bytes.data(), static_cast<int32_t>(bytes.size()), charset).toUTF8String(text);
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

absl::StatusOr<std::string> InflatedSettings(std::string_view packed, const char* charset) {
  std::string bytes(kMaxSettingsBytes, '\0');
  uLongf size = bytes.size();
  const int outcome = uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size,
                                 reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  if (outcome == Z_BUF_ERROR) return SettingsTooLong();
  if (outcome != Z_OK) return CorruptError("PNG", "its text cannot be decompressed");
  return SettingsFrom({bytes.data(), size}, charset);
}

// Where that tag's entry is, of 12 bytes: the tag, a type, a count, and the value or its offset.
std::optional<size_t> FindExifEntry(const ByteView& tiff, size_t directory, size_t tag) {
  for (size_t i = 0; i < tiff.Number(directory, 2); ++i) {
    if (const size_t entry = directory + 2 + 12 * i; tiff.Number(entry, 2) == tag) return entry;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> SettingsOfExif(std::string_view exif) {
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const ByteView tiff = {exif, exif.starts_with("MM")};
  std::optional<size_t> entry = FindExifEntry(tiff, tiff.Number(4, 4), /*ExifIFD*/ 0x8769);
  if (entry) entry = FindExifEntry(tiff, tiff.Number(*entry + 8, 4), /*UserComment*/ 0x9286);
  if (!entry) return "";
  const ByteView comment = {tiff.Run(tiff.Number(*entry + 8, 4), tiff.Number(*entry + 4, 4))};
  const std::string_view text = comment.Run(8);
  if (!comment.bytes.starts_with("UNICODE")) {
    const bool has_charset = comment.bytes.starts_with("ASCII") || comment.Number(0, 8) == 0;
    return SettingsFrom(has_charset ? text : comment.bytes, "UTF-8");
  }
  // Writers disagree on the byte order, whatever the file's own. The settings are mostly ASCII.
  int64_t for_big_endian = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\0') for_big_endian += i % 2 == 0 ? 1 : -1;
  }
  return SettingsFrom(text, for_big_endian >= 0 ? "UTF-16BE" : "UTF-16LE");
}

// `text` follows the keyword.
absl::StatusOr<std::string> SettingsOfTextChunk(std::string_view type, ByteView text) {
  if (type == "tEXt") return SettingsFrom(text.bytes, "ISO-8859-1");
  if (type == "zTXt") return InflatedSettings(text.Run(1), "ISO-8859-1");
  // Whether and how it is compressed, then a language and a translated keyword.
  std::string_view rest = text.Run(2);
  for (int i = 0; i < 2; ++i) rest.remove_prefix(rest.find('\0') + 1);
  return text.Number(0, 1) != 0 ? InflatedSettings(rest, "UTF-8") : SettingsFrom(rest, "UTF-8");
}

absl::StatusOr<std::string> SettingsInPng(const ByteView& file) {
  constexpr std::string_view kKeyword("parameters\0", 11);
  std::string_view exif;
  for (size_t at = 8; at < file.bytes.size(); at += 12 + file.Number(at, 4)) {
    const std::string_view type = file.Run(at + 4, 4);
    const std::string_view data = file.Run(at + 8, file.Number(at, 4));
    if (type == "IEND") break;
    if (data.size() < file.Number(at, 4)) return TruncatedError("PNG");
    if (type == "eXIf") exif = data;
    if ((type == "tEXt" || type == "zTXt" || type == "iTXt") && data.starts_with(kKeyword))
      return SettingsOfTextChunk(type, {data.substr(kKeyword.size())});
  }
  return SettingsOfExif(exif);
}

absl::StatusOr<std::string> SettingsInJpeg(const ByteView& file) {
  constexpr size_t kApp1 = 0xFFE1;
  constexpr size_t kStartOfScan = 0xFFDA;
  for (size_t at = 2; file.Number(at, 1) == 0xFF && file.Number(at, 2) != kStartOfScan;) {
    const ByteView segment = {file.Run(at + 2, file.Number(at + 2, 2))};  // With its length.
    if (file.Number(at, 2) == kApp1 && segment.Run(2).starts_with(kExifPrefix))
      return SettingsOfExif(segment.Run(2));
    at += file.Number(at, 2) == 0xFFFF ? 1 : 2 + segment.bytes.size();
  }
  return "";
}

absl::StatusOr<std::string> SettingsInWebp(const ByteView& file) {
  for (size_t at = 12; at < file.bytes.size();) {
    const size_t size = file.Number(at + 4, 4);
    if (file.Run(at, 4) == "EXIF") return SettingsOfExif(file.Run(at + 8, size));
    at += 8 + size + size % 2;
  }
  return "";
}

}  // namespace

absl::StatusOr<std::string> ReadSettings(std::string_view file) {
  if (file.starts_with("\x89PNG")) return SettingsInPng({file});
  if (file.starts_with("\xFF\xD8")) return SettingsInJpeg({file});
  if (file.starts_with("RIFF") && ByteView{file}.Run(8, 4) == "WEBP")
    return SettingsInWebp({file, /*is_big_endian=*/false});
  return absl::InvalidArgumentError("the file is not a PNG, JPEG or WebP image");
}

}  // namespace tessera::media
