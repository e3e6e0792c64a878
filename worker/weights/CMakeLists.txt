tessera_library(weights ATEN DEPS tessera_model_files)
target_link_libraries(tessera_weights PRIVATE PkgConfig::yaml)
