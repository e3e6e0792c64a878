tessera_library(cluster
  DEPS tessera_launch tessera_metrics tessera_planner tessera_runtime tessera_scheduler
       tessera_worker_proto)
