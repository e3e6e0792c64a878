// Other people's text, such as the names of a server's files, made fit for a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tessera::cli {

// A name that could be misread, or could drive the terminal, is written as a JSON string.
std::string ShownName(const std::string& name);

// A message that may quote such names, with each control character but the newline as \uXXXX.
std::string ShownText(const std::string& text);

enum class Alignment : uint8_t { kLeft, kRight };
using TableRow = std::vector<std::string>;

// A line for each row. All have as many cells, which are shown as they are.
std::string Tabulate(const std::vector<TableRow>& rows, Alignment alignment);

}  // namespace tessera::cli
