#pragma once

#include <string>

namespace tessera {

// Protobuf refuses a string field that is not UTF-8, and file names and arguments need not be.
// Replaces what is not with U+FFFD.
std::string AsUtf8(const std::string& bytes);

// As AsUtf8, with each control character turned into a space, for a message that quotes its input.
std::string OneLine(const std::string& bytes);

// The same for names that differ only in case, or in how accents are composed, as those from macOS
// do.
std::string LooseName(const std::string& name);

}  // namespace tessera
