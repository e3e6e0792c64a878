tessera_library(tasks ATEN
  SOURCES euler.cc image_job.cc image_task.cc noise_schedule.cc png.cc
  DEPS tessera_models PkgConfig::spng)
