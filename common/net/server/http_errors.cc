#include "common/net/server/http_errors.h"

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "common/net/grpc_status.h"

namespace tessera {
namespace {

constexpr char kHttpStatusPayload[] = "tessera/http-status";
constexpr char kParamPayload[] = "tessera/param";

int HttpStatusOf(const absl::Status& status) {
  if (const auto exact = status.GetPayload(kHttpStatusPayload))
    return std::stoi(std::string(*exact));
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAborted:
      return 409;
    case absl::StatusCode::kResourceExhausted:
      // An image that is too large for the device would be so again.
      return RetryDelayOf(status) ? 429 : 400;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

const char* ErrorTypeOf(int http_status) {
  if (http_status == 429) return "rate_limit_error";
  return http_status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

absl::Status WithHttpStatus(int http_status, absl::Status status) {
  status.SetPayload(kHttpStatusPayload, absl::Cord(absl::StrCat(http_status)));
  return status;
}

absl::Status WithParam(const std::string& field, absl::Status status) {
  status.SetPayload(kParamPayload, absl::Cord(field));
  return status;
}

HttpHead JsonHead() { return {.headers = {{"Content-Type", "application/json"}}}; }

HttpHead ErrorHead(const absl::Status& status) {
  HttpHead head = JsonHead();
  head.status = HttpStatusOf(status);
  if (head.status == 401) head.headers["WWW-Authenticate"] = "Bearer";
  // OpenAI's clients would send a request that breaks workers twice more.
  if (head.status == 500) head.headers["X-Should-Retry"] = "false";
  if (const auto delay = RetryDelayOf(status)) {
    head.headers["Retry-After"] =
        absl::StrCat(absl::ToInt64Seconds(absl::Ceil(*delay, absl::Seconds(1))));
  }
  return head;
}

std::string ErrorJson(const absl::Status& status) {
  nlohmann::json error = {{"message", AsUtf8(std::string(status.message()))},
                          {"type", ErrorTypeOf(HttpStatusOf(status))},
                          {"param", nullptr},
                          {"code", absl::AsciiStrToLower(absl::StatusCodeToString(status.code()))}};
  if (const auto param = status.GetPayload(kParamPayload))
    error["param"] = AsUtf8(std::string(*param));
  return nlohmann::json{{"error", error}}.dump();
}

}  // namespace tessera
