tessera_library(cluster
  SOURCES coordinator.cc generation.cc request_log.cc worker_group.cc worker_setup.cc
  DEPS tessera_common tessera_metrics tessera_runtime tessera_scheduler tessera_worker_proto)
