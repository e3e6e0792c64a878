tessera_library(runtime
  SOURCES event_loop.cc
  DEPS tessera_common absl::synchronization gRPC::grpc++)
