tessera_library(api
  SOURCES coordination_service.cc http_endpoints.cc inference_service.cc tls.cc validation.cc
  DEPS tessera_cluster absl::random_random OpenSSL::SSL PkgConfig::libevent)
