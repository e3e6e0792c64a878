add_subdirectory(samplers)

tessera_library(tasks ATEN
  SOURCES image_inputs.cc image_job.cc image_request.cc image_task.cc lora_library.cc
  DEPS tessera_models tessera_pictures tessera_samplers)
