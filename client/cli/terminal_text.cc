#include "client/cli/terminal_text.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include "client/cli/printing.h"

namespace tessera::cli {
namespace {

// How many of a terminal's cells it takes.
size_t TerminalWidth(const std::string& bytes) {
  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(bytes);
  size_t width = 0;
  for (int32_t i = 0; i < text.length(); i = text.moveIndex32(i, 1)) {
    const UChar32 character = text.char32At(i);
    if (u_charType(character) == U_NON_SPACING_MARK) continue;
    const int32_t kind = u_getIntPropertyValue(character, UCHAR_EAST_ASIAN_WIDTH);
    width += kind == U_EA_WIDE || kind == U_EA_FULLWIDTH ? 2 : 1;
  }
  return width;
}

}  // namespace

std::string ShownName(const std::string& name) {
  const icu::UnicodeString text = icu::UnicodeString::fromUTF8(name);
  bool has_control = false;
  for (int32_t i = 0; i < text.length(); ++i) has_control |= u_iscntrl(text.char32At(i)) != 0;
  const bool is_plain = !has_control && name.find_first_of(",\"") == std::string::npos &&
                        absl::StripAsciiWhitespace(name).size() == name.size();
  if (is_plain) return name;
  return Json(name).dump(kOneLine, ' ', has_control, Json::error_handler_t::replace);
}

std::string ShownText(const std::string& text) {
  const icu::UnicodeString units = icu::UnicodeString::fromUTF8(text);
  icu::UnicodeString safe;
  for (int32_t i = 0; i < units.length(); ++i) {
    if (units[i] == u'\n' || u_iscntrl(units.char32At(i)) == 0) {
      safe.append(units[i]);
    } else {
      safe.append(icu::UnicodeString::fromUTF8(absl::StrFormat("\\u%04x", int{units[i]})));
    }
  }
  std::string shown;
  return safe.toUTF8String(shown);
}

std::string Tabulate(const std::vector<TableRow>& rows, Alignment alignment) {
  std::vector<size_t> widths(rows.at(0).size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], TerminalWidth(row[i]));
  }
  std::string table;
  for (const TableRow& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - TerminalWidth(row[i]), ' ');
      absl::StrAppend(&line, alignment == Alignment::kLeft ? row[i] + gap : gap + row[i], "  ");
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

}  // namespace tessera::cli
