tessera_library(http
  SOURCES body_reader.cc errors.cc exchange.cc field_reader.cc http_server.cc images_mask.cc
          images_reply.cc images_request.cc origin.cc poller.cc proto_json.cc routes.cc
  DEPS tessera_api tessera_web nlohmann_json::nlohmann_json PkgConfig::microhttpd)
