tessera_library(tokenizers ATEN
  SOURCES added_tokens.cc byte_pairs.cc clip_tokenizer.cc gpt2_tokenizer.cc qwen_tokenizer.cc
          sentence_pieces.cc t5_tokenizer.cc unigram.cc unigram_json.cc
  DEPS tessera_weights absl::flat_hash_map ICU::uc ICU::i18n protobuf::libprotobuf
       ${CMAKE_DL_LIBS})

# Loaded by sentence_pieces.cc, from this place beside bin/.
add_library(sentencepiece_module MODULE sentence_pieces_module.cc)
target_link_libraries(sentencepiece_module PRIVATE PkgConfig::sentencepiece)
target_link_options(sentencepiece_module PRIVATE LINKER:--as-needed)
set_target_properties(sentencepiece_module PROPERTIES
  PREFIX "" OUTPUT_NAME sentencepiece LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tessera)
add_dependencies(tessera_tokenizers sentencepiece_module)
install(TARGETS sentencepiece_module DESTINATION lib/tessera)
