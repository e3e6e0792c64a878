// The inner loops have fixed lengths and pointers that cannot alias, so that -O2 vectorises them.
#include "worker/weights/ggml_formats.h"

#include <array>
#include <cstring>

#include <c10/util/Half.h>

namespace tessera::weights::ggml {
namespace {

float HalfAt(const uint8_t* bytes) {
  uint16_t bits = 0;
  std::memcpy(&bits, bytes, sizeof bits);
  return c10::Half(bits, c10::Half::from_bits());
}

// A scale; an offset, if any; for 5 bits, each value's highest; then 16 bytes, whose low nibbles
// are the first 16 values. Without an offset the codes are centred on zero.
template <int kBits, bool kHasOffset>
void DecodeNibbles(const uint8_t* __restrict block, float* __restrict out) {
  static constexpr std::array<uint16_t, 16> kBit = {1,   2,   4,    8,    16,   32,   64,    128,
                                                    256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  const float scale = HalfAt(block);
  const float offset = kHasOffset ? HalfAt(block + 2) : -scale * (1 << (kBits - 1));
  block += kHasOffset ? 4 : 2;
  std::array<uint16_t, 2> highest = {};
  if constexpr (kBits == 5) {
    std::memcpy(highest.data(), block, sizeof highest);
    block += sizeof highest;
  }
  for (int i = 0; i < 16; ++i) {
    const int first = (block[i] & 15) | ((highest[0] & kBit[i]) != 0 ? 16 : 0);
    const int second = (block[i] >> 4) | ((highest[1] & kBit[i]) != 0 ? 16 : 0);
    out[i] = scale * static_cast<float>(first) + offset;
    out[i + 16] = scale * static_cast<float>(second) + offset;
  }
}

// A scale, then 32 signed bytes.
void DecodeBytes(const uint8_t* __restrict block, float* __restrict out) {
  const float scale = HalfAt(block);
  for (int i = 0; i < 32; ++i)
    out[i] = scale * static_cast<float>(static_cast<int8_t>(block[2 + i]));
}

// The units of the scales and of the minima; 12 bytes with 6 bits of each for 8 groups of 32; for 5
// bits, 32 bytes whose bit g is the highest of group g; then 32 bytes of nibbles for each two
// groups.
template <int kBits>
void DecodeGroupsOf32(const uint8_t* __restrict block, float* __restrict out) {
  const float scale_unit = HalfAt(block);
  const float minimum_unit = HalfAt(block + 2);
  const uint8_t* packed = block + 4;
  const uint8_t* highest = block + 16;
  const uint8_t* nibbles = highest + (kBits == 5 ? 32 : 0);
  for (int64_t group = 0; group < 8; ++group, out += 32) {
    // The last four groups have a nibble in the last four bytes, and the first four's spare bits.
    const auto six_bits = [&](const uint8_t* bytes, int shift) {
      return static_cast<float>(group < 4 ? bytes[group] & 63
                                          : (packed[group + 4] >> shift & 15) |
                                                (bytes[group - 4] >> 6 << 4));
    };
    const float scale = scale_unit * six_bits(packed, 0);
    const float minimum = minimum_unit * six_bits(packed + 4, 4);
    const uint8_t* low = nibbles + group / 2 * 32;
    const auto bit = static_cast<int>(group);
    for (int i = 0; i < 32; ++i) {
      int code = low[i] >> (bit % 2 * 4) & 15;
      if constexpr (kBits == 5) code |= (highest[i] >> bit & 1) << 4;
      out[i] = scale * static_cast<float>(code) - minimum;
    }
  }
}

// For each half of the values, 64 bytes of nibbles; for each half, 32 bytes of the two highest
// bits; the signed scales of 16 groups of 16; and their unit.
void DecodeGroupsOf16(const uint8_t* __restrict block, float* __restrict out) {
  const float unit = HalfAt(block + 208);
  for (int64_t group = 0; group < 16; ++group, out += 16) {
    const float scale = unit * static_cast<float>(static_cast<int8_t>(block[192 + group]));
    const uint8_t* low = block + group / 8 * 64 + group % 4 * 16;
    const uint8_t* high = block + 128 + group / 8 * 32 + group % 2 * 16;
    const auto quarter = static_cast<int>(group % 8 / 2);
    for (int i = 0; i < 16; ++i) {
      const int code = (low[i] >> (quarter / 2 * 4) & 15) | (high[i] >> (quarter * 2) & 3) << 4;
      out[i] = scale * static_cast<float>(code - 32);
    }
  }
}

template <int64_t kValues, int64_t kBytes, auto kDecodeBlock>
constexpr BlockFormat FormatOf() {
  return {kValues, kBytes, [](const uint8_t* blocks, int64_t count, float* out) {
            for (int64_t i = 0; i < count; ++i)
              kDecodeBlock(blocks + i * kBytes, out + i * kValues);
          }};
}

}  // namespace

const BlockFormat kQ4Type0 = FormatOf<32, 18, DecodeNibbles<4, false>>();
const BlockFormat kQ4Type1 = FormatOf<32, 20, DecodeNibbles<4, true>>();
const BlockFormat kQ5Type0 = FormatOf<32, 22, DecodeNibbles<5, false>>();
const BlockFormat kQ5Type1 = FormatOf<32, 24, DecodeNibbles<5, true>>();
const BlockFormat kQ8Type0 = FormatOf<32, 34, DecodeBytes>();
const BlockFormat kQ4K = FormatOf<256, 144, DecodeGroupsOf32<4>>();
const BlockFormat kQ5K = FormatOf<256, 176, DecodeGroupsOf32<5>>();
const BlockFormat kQ6K = FormatOf<256, 210, DecodeGroupsOf16>();

}  // namespace tessera::weights::ggml
