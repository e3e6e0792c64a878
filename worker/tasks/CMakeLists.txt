add_subdirectory(samplers)

tessera_library(tasks ATEN
  SOURCES image_job.cc image_task.cc png.cc
  DEPS tessera_models tessera_samplers PkgConfig::spng)
