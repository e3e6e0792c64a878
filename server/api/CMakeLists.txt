tessera_library(api
  SOURCES http_endpoints.cc inference_service.cc validation.cc
  DEPS tessera_cluster absl::random_random PkgConfig::httplib)
