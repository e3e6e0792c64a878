tessera_library(models ATEN
  SOURCES blocks.cc byte_pairs.cc clip_text.cc clip_tokenizer.cc controlnet.cc ddpm.cc
          image_model.cc latent_diffusion.cc sdxl.cc stable_diffusion.cc time_embedding.cc
          transformer.cc unet.cc vae.cc
  DEPS tessera_nn absl::flat_hash_map ICU::uc ICU::i18n)
