tessera_library(runtime
  SOURCES child_process.cc event_loop.cc
  DEPS tessera_common absl::synchronization gRPC::grpc++)
