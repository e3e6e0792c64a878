tessera_library(api
  SOURCES anonymous_connections.cc coordination_service.cc fair_executor.cc gate.cc grpc_call.cc
          grpc_port.cc inference_service.cc probes.cc read_meter.cc reception.cc reflection.cc
          tls.cc uploads.cc validation.cc wire_format.cc
  DEPS tessera_cluster tessera_health_proto tessera_pictures tessera_reflection_proto
       absl::random_random OpenSSL::SSL ZLIB::ZLIB)
