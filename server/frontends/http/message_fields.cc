#include "server/frontends/http/message_fields.h"

#include <memory>
#include <vector>

#include <absl/strings/strip.h>

#include "common/net/server/json_outline.h"
#include "server/frontends/http/proto_json.h"

namespace tessera::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status MergeJson(const std::string& name, const std::string& json, Message& message) {
  const std::unique_ptr<Message> part(message.New());
  const HttpBody body = {.text = absl::StrCat("{\"", name, "\":", json, "}")};
  // A form's fields have not been held to the limits of JSON.
  absl::Status status = JsonOutline().Add(body.text);
  if (status.ok()) status = FromJson(body, *part);
  std::vector<const FieldDescriptor*> given;
  part->GetReflection()->ListFields(*part, &given);
  if (std::ranges::any_of(given, [&](auto* one) { return one->name() != name; }))
    status.Update(Invalid("more follows the value"));
  if (!status.ok()) {
    return Invalid(name, " ", Quoted(json),
                   ": must be JSON, as in /api/generate: ", status.message());
  }
  message.MergeFrom(*part);
  return absl::OkStatus();
}

void ReadEnumerator(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  const google::protobuf::EnumDescriptor& type = *field.enum_type();
  const std::string prefix = absl::AsciiStrToLower(type.name()) + "_";
  const auto short_name = [&](const std::string& name) {
    return std::string(absl::StripPrefix(absl::AsciiStrToLower(name), prefix));
  };
  const std::string given = short_name(fields.Word(field.name(), ""));
  std::vector<std::string> names;
  for (int i = 0; i < type.value_count(); ++i) {
    if (names.emplace_back(short_name(type.value(i)->name())) == given)
      message.GetReflection()->SetEnum(&message, &field, type.value(i));
  }
  fields.Check(CheckChoice(field.name(), given, names));
}

void ReadField(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  const std::string& name = field.name();
  const google::protobuf::Reflection& to = *message.GetReflection();
  switch (field.is_repeated() ? FieldDescriptor::TYPE_MESSAGE : field.type()) {
    case FieldDescriptor::TYPE_STRING:
      return to.SetString(&message, &field, fields.Text(name).value_or(""));
    case FieldDescriptor::TYPE_BYTES:
      return to.SetString(&message, &field, fields.Bytes(name).value_or(""));
    case FieldDescriptor::TYPE_INT32:
      return to.SetInt32(&message, &field, fields.Number<int32_t>(name).value_or(0));
    case FieldDescriptor::TYPE_UINT64:
      return to.SetUInt64(&message, &field, fields.Number<uint64_t>(name).value_or(0));
    case FieldDescriptor::TYPE_FLOAT:
      return to.SetFloat(&message, &field, fields.Number<float>(name).value_or(0));
    case FieldDescriptor::TYPE_BOOL:
      return to.SetBool(&message, &field, fields.Choice(name, {"false", "true"}) == "true");
    case FieldDescriptor::TYPE_ENUM:
      return ReadEnumerator(fields, field, message);
    default:
      return fields.Check(MergeJson(name, fields.Text(name).value_or(""), message));
  }
}

}  // namespace

void ReadMessageFields(FieldReader& fields,
                       const std::function<bool(const std::string&)>& is_wanted, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (fields.Has(field.name()) && is_wanted(field.name())) ReadField(fields, field, message);
  }
}

}  // namespace tessera::server
