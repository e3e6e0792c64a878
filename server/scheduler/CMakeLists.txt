tessera_library(scheduler DEPS tessera_base)
