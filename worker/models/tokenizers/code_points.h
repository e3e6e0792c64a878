#pragma once

#include <cstddef>
#include <string_view>

#include <unicode/utf8.h>

namespace tessera::models {

// The character at `position`, which is moved past it. U+FFFD for bytes that are not UTF-8.
inline UChar32 NextCodePoint(std::string_view text, size_t& position) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  UChar32 character = 0;
  U8_NEXT_OR_FFFD(bytes, position, text.size(), character);
  return character;
}

}  // namespace tessera::models
