#include "server/frontends/http/proto_schema.h"

namespace tessera::server {
namespace {

nlohmann::json SchemaOfElement(const google::protobuf::FieldDescriptor& field) {
  using Field = google::protobuf::FieldDescriptor;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      return SchemaReference(field.message_type()->name());
    case Field::CPPTYPE_ENUM:
      return SchemaReference(field.enum_type()->name());
    case Field::CPPTYPE_BOOL:
      return {{"type", "boolean"}};
    case Field::CPPTYPE_STRING:
      if (field.type() == Field::TYPE_STRING) return {{"type", "string"}};
      return {{"type", "string"}, {"contentEncoding", "base64"}};
    case Field::CPPTYPE_FLOAT:
    case Field::CPPTYPE_DOUBLE:
      return {{"type", "number"}, {"format", field.cpp_type_name()}};
    case Field::CPPTYPE_INT64:
    case Field::CPPTYPE_UINT64:
      // Written as strings, and read either way.
      return {{"type", nlohmann::json::array({"string", "integer"})},
              {"format", field.cpp_type_name()}};
    default:
      return {{"type", "integer"}, {"format", field.cpp_type_name()}};
  }
}

}  // namespace

nlohmann::json SchemaReference(const std::string& name) {
  return {{"$ref", "#/components/schemas/" + name}};
}

nlohmann::json SchemaOfField(const google::protobuf::FieldDescriptor& field) {
  if (!field.is_repeated()) return SchemaOfElement(field);
  return {{"type", "array"}, {"items", SchemaOfElement(field)}};
}

nlohmann::json SchemasOfFile(const google::protobuf::FileDescriptor& file) {
  nlohmann::json schemas;
  for (int i = 0; i < file.message_type_count(); ++i) {
    const google::protobuf::Descriptor& type = *file.message_type(i);
    nlohmann::json& schema = schemas[type.name()];
    schema["type"] = "object";
    for (int j = 0; j < type.field_count(); ++j)
      schema["properties"][type.field(j)->json_name()] = SchemaOfField(*type.field(j));
  }
  for (int i = 0; i < file.enum_type_count(); ++i) {
    const google::protobuf::EnumDescriptor& type = *file.enum_type(i);
    nlohmann::json& schema = schemas[type.name()];
    schema["type"] = "string";
    for (int j = 0; j < type.value_count(); ++j) schema["enum"].push_back(type.value(j)->name());
  }
  return schemas;
}

}  // namespace tessera::server
