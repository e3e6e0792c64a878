tessera_library(parallel ATEN DEPS tessera_comm tessera_nn tessera_planner)
