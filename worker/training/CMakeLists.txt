# What knows no tensors.
tessera_library(training_host
  SOURCES data/aspect_buckets.cc options.cc ranks/launch.cc ranks/file_rendezvous.cc
          ranks/stop_request.cc report/console.cc report/figures.cc report/metrics_port.cc
          report/streams.cc
  DEPS tessera_flags tessera_launch tessera_media tessera_net_server PkgConfig::prometheus)

tessera_library(training ATEN
  SOURCES checkpoint_file.cc checkpoint_format.cc data/order.cc data/image_examples.cc
          data/image_folder.cc disk_space.cc
          layers/autograd.cc layers/new_weights.cc layers/operations.cc layers/trained_layers.cc
          layers/trained_stage.cc tasks/training_task.cc tasks/outputs.cc tasks/image_training.cc
          tasks/text_files.cc tasks/text_training.cc rank.cc ranks/optimizer.cc ranks/process_groups.cc
          trainer.cc
  DEPS tessera_engine tessera_training_host ZLIB::ZLIB)

add_executable(tessera-train main.cc)
target_link_libraries(tessera-train PRIVATE tessera_training)
tessera_use_aten(tessera-train)
