tessera_library(weights ATEN
  SOURCES checkpoint.cc config.cc mapped_file.cc safetensors.cc weights.cc
  DEPS tessera_common nlohmann_json::nlohmann_json)
