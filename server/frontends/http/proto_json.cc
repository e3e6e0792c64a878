#include "server/frontends/http/proto_json.h"

#include <absl/strings/strip.h>
#include <google/protobuf/util/json_util.h>

#include "common/base/text.h"
#include "server/requests/checks.h"

namespace tessera::server {

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string json;
  google::protobuf::util::MessageToJsonString(message, &json, options);
  return json;
}

absl::Status FromJson(const HttpBody& body, google::protobuf::Message& message) {
  constexpr size_t kLongestReason = 200;  // It may quote a whole image.
  const absl::string_view json = absl::StripPrefix(body.text, "\xEF\xBB\xBF");
  const auto status =
      google::protobuf::util::JsonStringToMessage({json.data(), json.size()}, &message);
  if (status.ok()) return absl::OkStatus();
  return Invalid("the body must be a ", message.GetDescriptor()->name(),
                 " in JSON: ", OneLine(std::string(status.message().substr(0, kLongestReason))));
}

}  // namespace tessera::server
