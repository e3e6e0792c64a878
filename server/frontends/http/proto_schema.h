// JSON Schemas of messages in Protobuf's JSON mapping, for an OpenAPI document.
#pragma once

#include <string>

#include <google/protobuf/descriptor.h>
#include <nlohmann/json.hpp>

namespace tessera::server {

// To one of the document's components.
nlohmann::json SchemaReference(const std::string& name);

nlohmann::json SchemaOfField(const google::protobuf::FieldDescriptor& field);

// The components for the file's messages and enumerations, by name.
nlohmann::json SchemasOfFile(const google::protobuf::FileDescriptor& file);

}  // namespace tessera::server
