#include "server/http/body_reader.h"

#include <microhttpd.h>

#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "common/limits.h"
#include "common/net/grpc_status.h"
#include "server/api/checks.h"
#include "server/http/errors.h"

namespace tessera::server {
namespace {

constexpr int64_t kMaxBufferedBytes = int64_t{8} * kMaxRequestBytes;
constexpr uint64_t kMaxDroppedBytes = uint64_t{2} * kMaxRequestBytes;
constexpr size_t kMaxFormFields = 64;
constexpr size_t kFormParserBytes = 16 << 10;

absl::Status MalformedFormError() {
  return Invalid(
      "the body is not whole multipart/form-data, or Content-Type does not end with its boundary");
}

}  // namespace

BodyReader::BodyReader(MHD_Connection* connection, const HttpRequest& request, size_t max_bytes,
                       BufferedBytes buffered)
    : max_bytes_(max_bytes), buffered_(std::move(buffered)) {
  body_.held = {nullptr, [buffered = buffered_, kept = kept_](void*) { *buffered -= *kept; }};
  uint64_t length = 0;
  if (absl::SimpleAtoi(request.Header("content-length"), &length)) CheckLength(length);
  body_.is_form = absl::StartsWithIgnoreCase(request.Header("content-type"), "multipart/form-data");
  if (is_keeping() && body_.is_form) {
    const auto on_field = [](void* self, MHD_ValueKind, const char* name, const char*, const char*,
                             const char*, const char* data, uint64_t offset, size_t size) {
      return static_cast<BodyReader*>(self)->AddToField(name, offset, {data, size}) ? MHD_YES
                                                                                    : MHD_NO;
    };
    form_parser_ = MHD_create_post_processor(connection, kFormParserBytes, on_field, this);
    if (form_parser_ == nullptr) Refuse(MalformedFormError());
  }
  may_skip_ = !is_keeping() && (length > kMaxDroppedBytes || !request.Header("expect").empty());
}

BodyReader::~BodyReader() { EndForm(); }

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
  if (!body_.is_form) {
    body_.text += bytes;
  } else if (MHD_post_process(form_parser_, bytes.data(), bytes.size()) != MHD_YES) {
    Refuse(MalformedFormError());
  }
  return true;
}

bool BodyReader::AddToField(const char* name, uint64_t offset, std::string_view bytes) {
  if (name == nullptr) {
    Refuse(Invalid("each part of the form needs a name in quotes, as in name=\"prompt\""));
  } else if (body_.form.size() > kMaxFormFields) {
    Refuse(Invalid("the form must have at most ", kMaxFormFields, " fields"));
  } else if (is_keeping() && body_.form[name].size() != offset) {
    Refuse(Invalid("the form has more than one ", Quoted(name), ": give just one"));
  }
  if (is_keeping()) body_.form[name] += bytes;
  return is_keeping();
}

void BodyReader::EndForm() {
  if (form_parser_ == nullptr) return;
  if (MHD_destroy_post_processor(std::exchange(form_parser_, nullptr)) != MHD_YES ||
      body_.form.empty())
    Refuse(MalformedFormError());
}

HttpBody BodyReader::Take() {
  EndForm();
  return std::move(body_);
}

}  // namespace tessera::server
