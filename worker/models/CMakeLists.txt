tessera_library(models ATEN
  SOURCES added_tokens.cc blocks.cc byte_pairs.cc clip_text.cc clip_tokenizer.cc controlnet.cc
          ddpm.cc gpt2.cc gpt2_tokenizer.cc image_model.cc latent_diffusion.cc ltx_transformer.cc
          ltx_vae.cc ltx_video.cc sdxl.cc sentence_pieces.cc stable_diffusion.cc t5_encoder.cc
          t5_tokenizer.cc text_model.cc time_embedding.cc transformer.cc unet.cc vae.cc
  DEPS tessera_nn absl::flat_hash_map ICU::uc ICU::i18n ${CMAKE_DL_LIBS})

# Loaded by sentence_pieces.cc, from this place beside bin/.
add_library(sentencepiece_module MODULE sentence_pieces_module.cc)
target_link_libraries(sentencepiece_module PRIVATE PkgConfig::sentencepiece)
target_link_options(sentencepiece_module PRIVATE LINKER:--as-needed)
set_target_properties(sentencepiece_module PROPERTIES
  PREFIX "" OUTPUT_NAME sentencepiece LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tessera)
add_dependencies(tessera_models sentencepiece_module)
install(TARGETS sentencepiece_module DESTINATION lib/tessera)
