tessera_library(runtime SOURCES event_loop.cc DEPS absl::synchronization absl::status gRPC::grpc++)
