#include "server/frontends/http/proto_json.h"

#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <google/protobuf/util/json_util.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "server/frontends/http/field_names.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// Refuses a member of `object`, or of the messages in it, that `type` lacks. Protobuf's parser does
// that too, but tells which only in its prose.
absl::Status CheckMemberNames(const nlohmann::json& object,
                              const google::protobuf::Descriptor& type, const std::string& where) {
  if (!object.is_object()) return absl::OkStatus();
  absl::Status status;
  for (auto member = object.begin(); status.ok() && member != object.end(); ++member) {
    const std::string& name = member.key();
    const google::protobuf::FieldDescriptor* field = type.FindFieldByName(name);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(name);
    if (field == nullptr) {
      std::vector<std::string> known(type.field_count());
      for (int i = 0; i < type.field_count(); ++i)
        known[i] =
            absl::StrContains(name, '_') ? type.field(i)->name() : type.field(i)->json_name();
      return Invalid("unknown field ", Quoted(name), where, SuggestField(name, known));
    }
    if (field->message_type() == nullptr || !member->is_array()) continue;
    for (const nlohmann::json& element : *member)
      status.Update(CheckMemberNames(element, *field->message_type(), " in " + name));
  }
  return status;
}

}  // namespace

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string json;
  google::protobuf::util::MessageToJsonString(message, &json, options);
  return json;
}

absl::Status ParseJson(absl::string_view json, google::protobuf::Message& message) {
  constexpr size_t kLongestReason = 200;  // It may quote a whole image.
  const auto parsed =
      google::protobuf::util::JsonStringToMessage({json.data(), json.size()}, &message);
  if (parsed.ok()) return absl::OkStatus();
  absl::Status status = CheckMemberNames(
      nlohmann::json::parse(json.begin(), json.end(), nullptr, /*allow_exceptions=*/false),
      *message.GetDescriptor(), "");
  status.Update(Invalid(OneLine(std::string(parsed.message().substr(0, kLongestReason)))));
  return status;
}

absl::Status FromJson(const HttpBody& body, google::protobuf::Message& message) {
  absl::Status status = ParseJson(absl::StripPrefix(body.text, "\xEF\xBB\xBF"), message);
  if (status.ok()) return status;
  return Invalid("the body must be a ", message.GetDescriptor()->name(),
                 " in JSON: ", status.message());
}

}  // namespace tessera::server
