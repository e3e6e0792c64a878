#pragma once

#include <string>
#include <vector>

namespace tessera {

// Protobuf refuses a string field that is not UTF-8, and file names and arguments need not be.
// Replaces what is not with U+FFFD.
std::string AsUtf8(const std::string& bytes);

// As AsUtf8, with each control character turned into a space, for a message that quotes its input.
std::string OneLine(const std::string& bytes);

// The same for names that differ only in case, or in how accents are composed, as those from macOS
// do. A text of over 1024 bytes is no name, and stays as it is.
std::string LooseName(const std::string& name);

// " (did you mean NAME?)" if `given` is a few slips away from one of `names`, and otherwise empty.
std::string DidYouMean(const std::string& given, const std::vector<std::string>& names);

}  // namespace tessera
