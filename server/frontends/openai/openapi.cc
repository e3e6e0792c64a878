#include "server/frontends/openai/openapi.h"

#include "server/frontends/http/proto_schema.h"
#include "server/frontends/openai/images_schemas.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {
namespace {

constexpr char kOpenApiFrame[] = R"({
  "openapi": "3.1.0",
  "info": {
    "title": "Tessera",
    "description": "The routes under /api take and give the gRPC API's messages, whose fields proto/tessera/v1/tessera.proto describes. Those under /v1 are OpenAI's Images API. The schema of a text/event-stream is that of each event's data."},
  "security": [{"apiKey": []}, {}],
  "components": {
    "securitySchemes": {"apiKey": {
      "type": "http", "scheme": "bearer", "description": "If the server has --api-keys-file."}},
    "responses": {"Error": {
      "description": "Why the request was refused, or failed.",
      "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}}},
    "schemas": {
      "Error": {
        "type": "object",
        "required": ["error"],
        "properties": {"error": {
          "type": "object",
          "required": ["message", "type", "param", "code"],
          "properties": {
            "message": {"type": "string"},
            "type": {"type": "string",
                     "enum": ["invalid_request_error", "rate_limit_error", "server_error"]},
            "param": {"type": ["string", "null"]},
            "code": {"type": "string", "description": "The gRPC status, in lower case."}}}}},
      "Recipe": {
        "type": "object",
        "required": ["request", "text", "left_out"],
        "properties": {
          "request": {"$ref": "#/components/schemas/GenerateRequest"},
          "text": {"type": "string", "description": "The settings as the file has them."},
          "left_out": {"type": "array", "items": {"type": "string"},
                       "description": "Those that the request does not carry."}}}}}
})";

// Each of these gives the `content` of a body.
nlohmann::json ContentOf(const char* media_type, const nlohmann::json& schema) {
  nlohmann::json content;
  content[media_type]["schema"] = schema;
  return content;
}

nlohmann::json JsonContent(const char* name) {
  return ContentOf("application/json", SchemaReference(name));
}

nlohmann::json EventContent(const char* name) {
  const auto either = nlohmann::json::array({SchemaReference(name), SchemaReference("Error")});
  return ContentOf("text/event-stream", {{"anyOf", either}});
}

nlohmann::json TextContent() { return ContentOf("text/plain", {{"type", "string"}}); }

nlohmann::json ImageFileContent() {
  nlohmann::json content;
  for (const char* type : {"image/png", "image/jpeg", "image/webp"})
    content.update(ContentOf(type, {{"type", "string"}, {"format", "binary"}}));
  return content;
}

// The `parameters` of an operation that has a model's name in its "path" or its "query".
nlohmann::json ModelParameter(const std::string& place, const char* description) {
  const nlohmann::json parameter = {{"name", "model"},
                                    {"in", place},
                                    {"required", place == "path"},
                                    {"description", description},
                                    {"schema", {{"type", "string"}}}};
  return nlohmann::json::array({parameter});
}

nlohmann::json OpenApiPaths() {
  nlohmann::json paths;
  // One with a body is a POST.
  const auto add = [&](const char* path, const char* id, const char* summary,
                       const nlohmann::json& reply,
                       const nlohmann::json& body = nullptr) -> nlohmann::json& {
    nlohmann::json& operation = paths[path][body.is_null() ? "get" : "post"];
    operation = {{"operationId", id}, {"summary", summary}};
    if (!body.is_null()) operation["requestBody"] = {{"required", true}, {"content", body}};
    operation["responses"]["200"] = {{"description", "OK"}, {"content", reply}};
    operation["responses"]["default"]["$ref"] = "#/components/responses/Error";
    return operation;
  };

  add("/api/model", "getModelInfo", "A model, its defaults and its limits",
      JsonContent("ModelInfo"))["parameters"] = ModelParameter("query", "Default: the first.");
  add("/api/model-list", "listModelStatuses", "The models that requests may name",
      JsonContent("ModelStatusList"));
  add("/api/cluster", "getClusterInfo", "The workers and the queue", JsonContent("ClusterInfo"));
  add("/api/adapters", "listAdapters", "The LoRAs and embeddings", JsonContent("AdapterList"));
  add("/api/generate", "generate", "Make images or videos", EventContent("GenerateResponse"),
      JsonContent("GenerateRequest"));
  add("/api/complete", "complete", "Continue a text", EventContent("CompleteResponse"),
      JsonContent("CompleteRequest"));
  add("/api/tokens", "countTokens", "Count a prompt's tokens", JsonContent("TokenCount"),
      JsonContent("CountTokensRequest"));
  add("/api/recipe", "readRecipe", "Read the settings that an image was made with",
      JsonContent("Recipe"), ImageFileContent())["parameters"] =
      ModelParameter("query", "For a recipe that names none of the server's. Default: the first.");

  nlohmann::json images = JsonContent("ImagesResponse");
  images.update(EventContent("ImagesEvent"));
  add("/v1/images/generations", "createImage", "Make images", images,
      JsonContent("ImageGeneration"));
  add("/v1/images/edits", "createImageEdit", "Edit images", images,
      ContentOf("multipart/form-data", SchemaReference("ImageEdit")));
  add("/v1/models", "listModels", "The models, the default first", JsonContent("ModelList"));
  add("/v1/models/{model}", "retrieveModel", "A model", JsonContent("Model"))["parameters"] =
      ModelParameter("path", "As in ImageGeneration.");

  add("/metrics", "getMetrics", "Prometheus's metrics", TextContent());
  for (nlohmann::json* probe :
       {&add("/healthz", "checkLiveness", "Whether the server is alive", TextContent()),
        &add("/readyz", "checkReadiness", "Whether it takes requests", TextContent())}) {
    (*probe)["security"] = nlohmann::json::array();
    (*probe)["responses"].erase("default");
    (*probe)["responses"]["503"] = {{"description", "Why not"}, {"content", TextContent()}};
  }
  return paths;
}

std::string WriteOpenApiDocument() {
  nlohmann::json document = nlohmann::json::parse(kOpenApiFrame);
  document["info"]["version"] = TESSERA_VERSION;
  document["paths"] = OpenApiPaths();
  nlohmann::json& schemas = document["components"]["schemas"];
  schemas.update(SchemasOfFile(*v1::GenerateRequest::descriptor()->file()));
  schemas["ModelStatusList"] = schemas["ModelList"];  // OpenAI's list takes that name.
  schemas.update(ImagesSchemas());
  return document.dump();
}

}  // namespace

std::string OpenApiDocument() {
  static const std::string document = WriteOpenApiDocument();
  return document;
}

}  // namespace tessera::server
