tessera_library(weights ATEN
  SOURCES checkpoint.cc config.cc folder_source.cc lora_file.cc mapped_file.cc model_source.cc
          naming.cc original_names.cc safetensors.cc safetensors_writer.cc
          single_file_source.cc weight_files.cc
          input_file.cc stored_tensor.cc weights.cc
  DEPS tessera_common nlohmann_json::nlohmann_json)
