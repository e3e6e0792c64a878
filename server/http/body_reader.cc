#include "server/http/body_reader.h"

#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "common/limits.h"
#include "common/net/grpc_status.h"
#include "server/http/errors.h"

namespace tessera::server {
namespace {

constexpr int64_t kMaxBufferedBytes = int64_t{8} * kMaxRequestBytes;
constexpr uint64_t kMaxDroppedBytes = uint64_t{2} * kMaxRequestBytes;

}  // namespace

BodyReader::BodyReader(const HttpRequest& request, size_t max_bytes, BufferedBytes buffered)
    : max_bytes_(max_bytes), buffered_(std::move(buffered)) {
  body_.held = {nullptr, [buffered = buffered_, kept = kept_](void*) { *buffered -= *kept; }};
  uint64_t length = 0;
  if (absl::SimpleAtoi(request.Header("content-length"), &length)) CheckLength(length);
  body_.type = request.Header("content-type");
  may_skip_ = !is_keeping() && (length > kMaxDroppedBytes || !request.Header("expect").empty());
}

void BodyReader::Refuse(const absl::Status& status) {
  if (!is_keeping()) return;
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
  if (*buffered_ + std::ssize(bytes) > kMaxBufferedBytes) {
    Refuse(OverloadedError(absl::StrCat("the bodies of arriving requests are at their limit of ",
                                        kMaxBufferedBytes, " bytes; try again later"),
                           absl::Seconds(1)));
  }
  if (!is_keeping()) return received_ <= kMaxDroppedBytes;
  *buffered_ += std::ssize(bytes);
  *kept_ += std::ssize(bytes);
  body_.text += bytes;
  return true;
}

}  // namespace tessera::server
