#include "common/net/server/body_reader.h"

#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "common/base/limits.h"
#include "common/net/server/http_errors.h"

namespace tessera {
namespace {

constexpr uint64_t kMaxDroppedBytes = uint64_t{2} * kMaxRequestBytes;

}  // namespace

BodyReader::BodyReader(const HttpRequest& request, Route& route)
    : max_bytes_(route.upload ? route.max_body_bytes : 0),
      body_{.type = request.Header("content-type"), .held = std::move(route.upload)} {
  is_json_ = !route.takes_file && !(route.takes_forms && body_.is_form());
  uint64_t length = 0;
  if (absl::SimpleAtoi(request.Header("content-length"), &length)) CheckLength(length);
  may_skip_ = !is_keeping() && (length > kMaxDroppedBytes || !request.Header("expect").empty());
}

void BodyReader::Refuse(const absl::Status& status) {
  if (status.ok() || !is_keeping()) return;
  const HttpBody dropped = std::exchange(body_, {.status = status});
}

void BodyReader::CheckLength(uint64_t bytes) {
  if (bytes <= max_bytes_) return;
  Refuse(WithHttpStatus(413, absl::ResourceExhaustedError(absl::StrCat(
                                 "the request's body must be at most ", max_bytes_, " bytes"))));
}

bool BodyReader::Add(std::string_view bytes) {
  received_ += bytes.size();
  CheckLength(received_);
  if (is_keeping()) Refuse(body_.held->Resize(static_cast<int64_t>(received_)));
  if (is_keeping() && is_json_) Refuse(outline_.Add(bytes));
  if (!is_keeping()) return received_ <= kMaxDroppedBytes;
  body_.text += bytes;
  return true;
}

HttpBody BodyReader::Take() {
  body_.priority = outline_.priority();
  return std::move(body_);
}

}  // namespace tessera
