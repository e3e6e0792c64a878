tessera_library(cluster
  DEPS tessera_job tessera_launch tessera_metrics tessera_model_files tessera_prompt
       tessera_runtime tessera_scheduler)
