tessera_library(api
  SOURCES coordination_service.cc gate.cc inference_service.cc reception.cc
          tls.cc uploads.cc validation.cc
  DEPS tessera_cluster tessera_pictures absl::random_random OpenSSL::SSL)
