tessera_library(model_files DEPS tessera_base)
