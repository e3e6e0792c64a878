add_subdirectory(samplers)

tessera_library(tasks ATEN
  SOURCES blueprint.cc diffusion_task.cc image_inputs.cc image_job.cc image_task.cc lora_library.cc
          request.cc text_stream.cc text_task.cc video_task.cc
  DEPS tessera_card tessera_models tessera_pictures tessera_samplers)
