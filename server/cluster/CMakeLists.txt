tessera_library(cluster
  SOURCES coordination_service.cc coordinator.cc generation.cc worker_group.cc
  DEPS tessera_common tessera_metrics tessera_runtime tessera_scheduler tessera_worker_proto)
