#include "server/frontends/openai/openapi.h"

namespace tessera::server {

std::string OpenApiDocument() {
  return R"({"openapi": "3.1.0", "info": {"title": "Tessera", "version": ")" TESSERA_VERSION
         R"("}})";
}

}  // namespace tessera::server
