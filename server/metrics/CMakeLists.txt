tessera_library(metrics
  SOURCES metrics.cc
  DEPS tessera_worker_proto absl::status absl::time PkgConfig::prometheus)
