#include "server/frontends/openai/images_schemas.h"

#include "server/frontends/http/message_fields.h"
#include "server/frontends/http/proto_schema.h"
#include "server/frontends/openai/images_request.h"

namespace tessera::server {
namespace {

// A request's own fields. The others are those of GenerateRequest.
constexpr char kImagesFields[] = R"({
  "model": {"type": "string", "description":
    "A name from /v1/models. None, dall-e-*, gpt-image-* and chatgpt-image-* mean the first."},
  "n": {"type": "integer", "minimum": 1},
  "size": {"type": "string", "default": "auto", "description": "WIDTHxHEIGHT, or auto."},
  "num_inference_steps": {"type": "integer", "minimum": 1},
  "guidance_scale": {"type": "number", "minimum": 0},
  "output_format": {"type": "string", "enum": ["png", "jpeg", "webp"]},
  "output_compression": {"type": "integer", "minimum": 0, "maximum": 100},
  "response_format": {"type": "string", "enum": ["b64_json", "url"]},
  "background": {"type": "string", "enum": ["auto", "opaque"]},
  "stream": {"type": "boolean"},
  "partial_images": {"type": "integer", "minimum": 0, "maximum": 3}
})";

// What a reply and each event say of their images.
constexpr char kImagesDescription[] = R"({
  "background": {"type": "string", "const": "opaque"},
  "output_format": {"type": "string", "enum": ["png", "jpeg", "webp"]},
  "size": {"type": "string", "pattern": "^[0-9]+x[0-9]+$"},
  "warnings": {"type": "array", "items": {"type": "string"}},
  "approximations": {"type": "array", "items": {"type": "string"}}
})";

constexpr char kImagesReplies[] = R"({
  "ImagesResponse": {
    "type": "object",
    "required": ["created", "data", "size", "output_format", "warnings", "approximations"],
    "properties": {
      "created": {"type": "integer"},
      "data": {"type": "array", "items": {
        "type": "object",
        "required": ["seed"],
        "properties": {
          "seed": {"type": "integer"},
          "b64_json": {"type": "string", "contentEncoding": "base64"},
          "url": {"type": "string", "description": "A data: URL."}}}}}},
  "ImagesEvent": {
    "type": "object",
    "required": ["type", "created_at", "index", "b64_json", "size", "output_format"],
    "properties": {
      "type": {"type": "string", "enum": [
        "image_generation.partial_image", "image_generation.completed",
        "image_edit.partial_image", "image_edit.completed"]},
      "created_at": {"type": "integer"},
      "index": {"type": "integer"},
      "partial_image_index": {"type": "integer"},
      "b64_json": {"type": "string", "contentEncoding": "base64"},
      "seed": {"type": "integer"},
      "quality": {"type": "string", "const": "auto"},
      "usage": {"type": "object", "description": "All zeros."}}},
  "Model": {
    "type": "object",
    "required": ["id", "object", "created", "owned_by"],
    "properties": {
      "id": {"type": "string"},
      "object": {"type": "string", "const": "model"},
      "created": {"type": "integer"},
      "owned_by": {"type": "string"}}},
  "ModelList": {
    "type": "object",
    "required": ["object", "data"],
    "properties": {
      "object": {"type": "string", "const": "list"},
      "data": {"type": "array", "items": {"$ref": "#/components/schemas/Model"}}}}
})";

nlohmann::json ImagesRequestSchema() {
  nlohmann::json fields = nlohmann::json::parse(kImagesFields);
  for (const char* name : kIgnoredImagesFields) fields[name]["description"] = "Ignored.";
  const google::protobuf::Descriptor& type = *v1::GenerateRequest::descriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const google::protobuf::FieldDescriptor& field = *type.field(i);
    if (!IsExtraImagesField(field.name())) continue;
    fields[field.name()] =
        field.enum_type() == nullptr
            ? SchemaOfField(field)
            : nlohmann::json{{"type", "string"}, {"enum", ShortNames(*field.enum_type())}};
  }
  return {
      {"type", "object"}, {"required", nlohmann::json::array({"prompt"})}, {"properties", fields}};
}

}  // namespace

nlohmann::json ImagesSchemas() {
  nlohmann::json schemas = nlohmann::json::parse(kImagesReplies);
  for (const char* name : {"ImagesResponse", "ImagesEvent"})
    schemas[name]["properties"].update(nlohmann::json::parse(kImagesDescription));
  schemas["ImageGeneration"] = ImagesRequestSchema();

  nlohmann::json& edit = schemas["ImageEdit"] = ImagesRequestSchema();
  edit["required"].push_back("image");
  const nlohmann::json file = {{"type", "string"}, {"format", "binary"}};
  const nlohmann::json files = {{"type", "array"}, {"items", file}};
  edit["properties"].update({{"image", files}, {"mask", file}, {"references", files}});
  return schemas;
}

}  // namespace tessera::server
