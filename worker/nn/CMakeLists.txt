tessera_library(nn ATEN
  SOURCES adapter.cc layer_factory.cc network.cc product_layers.cc stage.cc tiled_network.cc
  DEPS tessera_kernels tessera_weights)
