tessera_library(weights ATEN
  SOURCES checkpoint.cc config.cc declarations.cc draft_file.cc folder_source.cc input_file.cc
          lora_file.cc model_source.cc naming.cc original_names.cc safetensors.cc
          safetensors_writer.cc single_file_source.cc stored_tensor.cc weight_files.cc weights.cc
          yaml_file.cc
  DEPS tessera_common nlohmann_json::nlohmann_json)
target_link_libraries(tessera_weights PRIVATE PkgConfig::yaml)
