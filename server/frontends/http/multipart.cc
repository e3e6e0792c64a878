#include "server/frontends/http/multipart.h"

#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <restinio/helpers/http_field_parsers/content-disposition.hpp>
#include <restinio/helpers/multipart_body.hpp>

#include "server/requests/checks.h"

namespace tessera::server {
namespace {

namespace grammar = restinio::http_field_parsers;
namespace multipart = restinio::multipart_body;

constexpr size_t kMaxBoundaryBytes = 70;
constexpr size_t kMaxFormFields = 64;
constexpr size_t kMaxPartHeaderBytes = 16 << 10;

// Not by the header's grammar: forms written by hand have boundaries such as ===1===, unquoted.
absl::StatusOr<std::string> DelimiterOf(const std::string& content_type) {
  for (const absl::string_view parameter : absl::StrSplit(content_type, ';')) {
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(absl::StripAsciiWhitespace(parameter), absl::MaxSplits('=', 1));
    if (!absl::EqualsIgnoreCase(sides.first, "boundary")) continue;
    const absl::string_view boundary =
        absl::StripSuffix(absl::StripPrefix(sides.second, "\""), "\"");
    if (!boundary.empty() && boundary.size() <= kMaxBoundaryBytes)
      return absl::StrCat("--", boundary);
  }
  return Invalid("Content-Type needs a boundary of 1 to ", kMaxBoundaryBytes, " characters");
}

// Asked before splitting, which takes memory for every part.
bool HasTooManyParts(std::string_view text, const std::string& delimiter) {
  const std::string opening = delimiter + "\r\n";
  for (size_t parts = 0; parts <= kMaxFormFields; ++parts) {
    const size_t start = text.find(opening);
    if (start == std::string_view::npos) return false;
    text.remove_prefix(start + opening.size());
  }
  return true;
}

absl::Status AddPart(std::string_view text, FormFields& fields) {
  if (text.substr(0, kMaxPartHeaderBytes).find("\r\n\r\n") == std::string_view::npos) {
    return Invalid("each part of the form needs headers of at most ", kMaxPartHeaderBytes,
                   " bytes, and then an empty line");
  }
  const auto part = multipart::try_parse_part(text);
  if (!part) return Invalid("a part of the form has a malformed header");
  const std::string header = part->fields.get_field_or("content-disposition", "");
  if (const auto disposition = grammar::content_disposition_value_t::try_parse(header)) {
    if (const auto found = grammar::find_first(disposition->parameters, "name")) {
      fields.emplace(*found, part->body);
      return absl::OkStatus();
    }
  }
  return Invalid("Content-Disposition ", Quoted(header),
                 ": must name its part of the form, as in form-data; name=\"prompt\"");
}

}  // namespace

absl::StatusOr<FormFields> FieldsOfMultipart(const std::string& content_type, std::string text) {
  const absl::StatusOr<std::string> delimiter = DelimiterOf(content_type);
  if (!delimiter.ok()) return delimiter.status();
  if (HasTooManyParts(text, *delimiter))
    return Invalid("the form must have at most ", kMaxFormFields, " fields");
  text += "\r\n";  // RFC 2046 makes the last line's end optional, and RESTinio does not.
  const auto parts = multipart::split_multipart_body(text, *delimiter);
  if (parts.empty())
    return Invalid("the body is not whole multipart/form-data with the boundary of Content-Type");
  FormFields fields;
  for (const std::string_view part : parts) {
    if (absl::Status status = AddPart(part, fields); !status.ok()) return status;
  }
  return fields;
}

}  // namespace tessera::server
