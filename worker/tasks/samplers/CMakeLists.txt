tessera_library(samplers ATEN DEPS tessera_kernels tessera_weights)
