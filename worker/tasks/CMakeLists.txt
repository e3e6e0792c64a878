add_subdirectory(samplers)

tessera_library(tasks ATEN DEPS tessera_card tessera_job tessera_media tessera_models tessera_samplers)
