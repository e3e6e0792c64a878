tessera_library(models ATEN
  SOURCES blocks.cc byte_pairs.cc clip_text.cc clip_tokenizer.cc image_model.cc sdxl.cc
          transformer.cc unet.cc vae.cc
  DEPS tessera_nn absl::flat_hash_map ICU::uc ICU::i18n)
