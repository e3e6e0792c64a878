tessera_library(net
  SOURCES address.cc channel.cc grpc_status.cc
  DEPS tessera_common tessera_details_proto absl::cord)
target_include_directories(tessera_net PUBLIC ${PROJECT_SOURCE_DIR}/include)
