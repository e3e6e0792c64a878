tessera_library(net
  SOURCES address.cc channel.cc grpc_status.cc
  DEPS tessera_common tessera_details_proto absl::cord)
