tessera_library(parallel ATEN
  SOURCES band_exchange.cc guidance_split.cc partition.cc patch.cc patch_layers.cc pipeline.cc
          split_denoiser.cc stage_runner.cc
  DEPS tessera_comm tessera_nn)
