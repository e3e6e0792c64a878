// Writes PNGs in stripes that are compressed at the same time, which no PNG library does. Each
// stripe is deflate blocks that end on a byte, so one after another they are one zlib stream.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <functional>
#include <future>
#include <vector>

#include <absl/strings/str_cat.h>
#include <unicode/unistr.h>

#include "common/media/codecs.h"

namespace tessera::media {
namespace {

// The stripes depend on the image alone, so that its bytes are the same on any machine.
constexpr int64_t kLeastStripePixels = 64 << 10;
constexpr int64_t kMostStripes = 16;

std::string BigEndian32(uint64_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string PngChunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  const uLong checksum = crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
  return absl::StrCat(BigEndian32(data.size()), body, BigEndian32(checksum));
}

bool IsPngLatin1(char16_t unit) {
  return unit == '\n' || (unit >= ' ' && unit <= '~') || (unit >= 0xA1 && unit <= 0xFF);
}

std::string PngTextChunk(const std::string& utf8) {
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(utf8);
  text.findAndReplace(icu::UnicodeString(u'\0'), icu::UnicodeString(u'\uFFFD'));
  const char16_t* begin = text.getBuffer();
  const char16_t* end = begin + text.length();
  std::string data = std::string("parameters") + '\0';
  if (std::all_of(begin, end, IsPngLatin1)) return PngChunk("tEXt", data.append(begin, end));
  data.append(4, '\0');  // Not compressed, and with no language or translated keyword.
  return PngChunk("iTXt", text.toUTF8String(data));
}

struct PngStripe {
  std::string deflated;  // Empty after a failure.
  uLong checksum = 0;    // Of the filtered rows...
  int64_t size = 0;      // ...and their bytes.
};

// Each byte less the one above it, after a byte that names that filter.
std::vector<uint8_t> FilterRows(const uint8_t* rgb, int64_t row_bytes, int64_t first, int64_t end) {
  constexpr uint8_t kUpFilter = 2;
  std::vector<uint8_t> filtered((end - first) * (row_bytes + 1), kUpFilter);
  for (int64_t y = first; y < end; ++y) {
    const uint8_t* row = rgb + y * row_bytes;
    uint8_t* out = &filtered[(y - first) * (row_bytes + 1) + 1];
    if (y == 0) {
      std::copy_n(row, row_bytes, out);
    } else {
      std::transform(row, row + row_bytes, row - row_bytes, out, std::minus<uint8_t>());
    }
  }
  return filtered;
}

PngStripe CompressRows(const uint8_t* rgb, Extent extent, int64_t first, int64_t end) {
  const std::vector<uint8_t> rows = FilterRows(rgb, 3 * extent.width, first, end);
  z_stream stream = {};
  // Runs are nearly all that repeats in a filtered photograph, and are quick to find.
  if (deflateInit2(&stream, 1, Z_DEFLATED, -MAX_WBITS, MAX_MEM_LEVEL, Z_RLE) != Z_OK) return {};
  constexpr size_t kFlushBytes = 16;
  std::string deflated(deflateBound(&stream, rows.size()) + kFlushBytes, '\0');
  stream.next_in = rows.data();
  stream.avail_in = rows.size();
  stream.next_out = reinterpret_cast<Bytef*>(deflated.data());
  stream.avail_out = deflated.size();
  deflate(&stream, end == extent.height ? Z_FINISH : Z_SYNC_FLUSH);
  deflated.resize(stream.avail_out > 0 ? stream.total_out : 0);
  deflateEnd(&stream);
  return {deflated, adler32_z(1, rows.data(), rows.size()), std::ssize(rows)};
}

}  // namespace

absl::StatusOr<std::string> WritePng(const uint8_t* rgb, Extent extent,
                                     const std::string& settings) {
  const int64_t count = std::clamp<int64_t>(extent.pixels() / kLeastStripePixels, 1,
                                            std::min(kMostStripes, extent.height));
  std::vector<std::future<PngStripe>> stripes;
  stripes.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    stripes.push_back(std::async(i == 0 ? std::launch::deferred : std::launch::async, CompressRows,
                                 rgb, extent, extent.height * i / count,
                                 extent.height * (i + 1) / count));
  }

  const std::string eight_bit_rgb = {8, 2, 0, 0, 0};
  std::string png =
      "\x89PNG\r\n\x1A\n" +
      PngChunk("IHDR", BigEndian32(extent.width) + BigEndian32(extent.height) + eight_bit_rgb);
  if (!settings.empty()) png += PngTextChunk(settings);
  uLong checksum = 1;
  for (int64_t i = 0; i < count; ++i) {
    const PngStripe stripe = stripes[i].get();
    if (stripe.deflated.empty()) return absl::InternalError("PNG: zlib failed");
    checksum = adler32_combine(checksum, stripe.checksum, stripe.size);
    const char* zlib_header = i == 0 ? "\x78\x01" : "";
    png += PngChunk("IDAT", absl::StrCat(zlib_header, stripe.deflated,
                                         i + 1 == count ? BigEndian32(checksum) : ""));
  }
  return png + PngChunk("IEND", "");
}

}  // namespace tessera::media
