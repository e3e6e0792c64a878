tessera_library(model_layers ATEN DEPS tessera_nn)
