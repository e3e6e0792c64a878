tessera_library(parallel ATEN
  SOURCES band_exchange.cc controls.cc exchange_slots.cc guidance_split.cc links.cc patch.cc
          patch_layers.cc pipeline.cc profile.cc split_decoder.cc split_denoiser.cc stage_runner.cc
          stale_cache.cc stale_cache_pool.cc tensor_layers.cc weight_shards.cc
  DEPS tessera_comm tessera_nn)
