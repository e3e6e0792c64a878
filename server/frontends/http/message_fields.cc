#include "server/frontends/http/message_fields.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/net/server/json_outline.h"
#include "server/frontends/http/proto_json.h"

namespace tessera::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

absl::Status MergeJson(const std::string& name, const std::string& json, Message& message) {
  const std::unique_ptr<Message> part(message.New());
  const std::string text = absl::StrCat("{\"", name, "\":", json, "}");
  // A form's fields have not been held to the limits of JSON.
  absl::Status status = JsonOutline().Add(text);
  if (status.ok()) status = ParseJson(text, *part);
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

// No image file is valid base64.
std::string FileOfField(std::string value) {
  std::string decoded;
  if (absl::Base64Unescape(value, &decoded)) return decoded;
  return value;
}

std::string ShortName(const google::protobuf::EnumDescriptor& type, const std::string& name) {
  return std::string(
      absl::StripPrefix(absl::AsciiStrToLower(name), absl::AsciiStrToLower(type.name()) + "_"));
}

void ReadEnumerator(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  const google::protobuf::EnumDescriptor& type = *field.enum_type();
  const std::string given = ShortName(type, fields.Word(field.name(), ""));
  const std::vector<std::string> names = ShortNames(type);
  for (int i = 0; i < type.value_count(); ++i) {
    if (names[i] == given) message.GetReflection()->SetEnum(&message, &field, type.value(i));
  }
  fields.Check(CheckChoice(field.name(), given, names));
}

void ReadSingle(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  const std::string& name = field.name();
  const google::protobuf::Reflection& to = *message.GetReflection();
  switch (field.is_repeated() ? FieldDescriptor::TYPE_MESSAGE : field.type()) {
    case FieldDescriptor::TYPE_STRING:
      return to.SetString(&message, &field, fields.Text(name).value_or(""));
    case FieldDescriptor::TYPE_BYTES:
      return to.SetString(&message, &field, FileOfField(fields.Bytes(name).value_or("")));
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

// Takes the fields `name[INDEX][KEY]`, and gives each element's by KEY, in the indices' order.
// OpenAI's packages leave INDEX out, and send all of one KEY together: there the nth value of each
// belongs to the nth element.
absl::StatusOr<std::map<size_t, FormFields>> TakeElements(FieldReader& fields,
                                                          const std::string& name) {
  std::map<size_t, FormFields> elements;
  const std::vector<std::string> members = fields.NamesStartingWith(name + "[");
  for (const std::string& member : members) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(member.substr(name.size() + 1), absl::MaxSplits("][", 1));
    const std::string key(absl::StripSuffix(parts.second, "]"));
    size_t index = 0;
    if (key == parts.second || (!parts.first.empty() && !absl::SimpleAtoi(parts.first, &index))) {
      return Invalid(name, ": parameter ", Quoted(member), " must be written as ", name,
                     "[0][FIELD]");
    }
    std::vector<std::string> values = fields.List(member);
    if (parts.first.empty() && !elements.empty() && values.size() != elements.size()) {
      return Invalid(name, ": a form cannot say which of them a field is for, unless each has the ",
                     "same fields (give them all, or give the list as JSON)");
    }
    for (std::string& value : values)
      elements[parts.first.empty() ? index++ : index].emplace(key, std::move(value));
  }
  return elements;
}

void ReadMessages(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  absl::StatusOr<std::map<size_t, FormFields>> elements = TakeElements(fields, field.name());
  if (!elements.ok()) return fields.Check(elements.status());
  const google::protobuf::Descriptor& type = *field.message_type();
  for (auto& [index, members] : *elements) {
    FieldReader reader(std::move(members));
    Message& element = *message.GetReflection()->AddMessage(&message, &field);
    for (int i = 0; i < type.field_count(); ++i) {
      if (reader.Expects(type.field(i)->name())) ReadSingle(reader, *type.field(i), element);
    }
    if (const absl::Status status = reader.Finish(); !status.ok())
      fields.Check(Invalid(field.name(), ": ", status.message()));
  }
}

void ReadFiles(FieldReader& fields, const FieldDescriptor& field, Message& message) {
  for (const std::string& name : {field.name(), field.name() + "[]"}) {
    for (std::string& value : fields.List(name)) {
      if (absl::StripLeadingAsciiWhitespace(value).substr(0, 1) == "[") {
        fields.Check(MergeJson(field.name(), value, message));
      } else {
        message.GetReflection()->AddString(&message, &field, FileOfField(std::move(value)));
      }
    }
  }
}

}  // namespace

void ReadMessageFields(FieldReader& fields,
                       const std::function<bool(const std::string&)>& is_wanted, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (!is_wanted(field.name())) continue;
    if (field.is_repeated() && field.type() == FieldDescriptor::TYPE_BYTES)
      ReadFiles(fields, field, message);
    if (fields.Expects(field.name())) ReadSingle(fields, field, message);
    if (field.is_repeated() && field.type() == FieldDescriptor::TYPE_MESSAGE)
      ReadMessages(fields, field, message);
  }
}

std::vector<std::string> ShortNames(const google::protobuf::EnumDescriptor& type) {
  std::vector<std::string> names(type.value_count());
  for (int i = 0; i < type.value_count(); ++i) names[i] = ShortName(type, type.value(i)->name());
  return names;
}

}  // namespace tessera::server
