tessera_library(cluster
  SOURCES completion.cc coordinator.cc generation.cc lora_holds.cc memory_limit.cc served_files.cc
          served_model.cc worker_group.cc worker_setup.cc
  DEPS tessera_common tessera_metrics tessera_planner tessera_runtime tessera_scheduler
       tessera_worker_proto)
