tessera_library(metrics
  SOURCES metrics.cc trace_file.cc
  DEPS tessera_base tessera_worker_proto absl::status absl::str_format absl::time
       PkgConfig::prometheus)
