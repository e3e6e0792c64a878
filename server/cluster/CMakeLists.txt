tessera_library(cluster
  SOURCES completion.cc coordinator.cc generation.cc served_model.cc worker_group.cc worker_setup.cc
          lora_holds.cc served_files.cc
  DEPS tessera_common tessera_metrics tessera_runtime tessera_scheduler tessera_worker_proto)
