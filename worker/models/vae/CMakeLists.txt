tessera_library(vae ATEN DEPS tessera_model_layers)
