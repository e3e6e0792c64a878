tessera_library(client
  SOURCES client.cc connection.cc readers.cc
  DEPS tessera_api_proto tessera_net absl::random_random)

tessera_library(cli
  SOURCES cli/bench.cc cli/complete.cc cli/connection_flags.cc cli/destination.cc
          cli/generate.cc cli/held_signals.cc cli/line_settings.cc cli/load.cc cli/manifest.cc
          cli/models.cc cli/mp4.cc cli/name_lists.cc cli/output_names.cc cli/plan.cc cli/plan_flags.cc
          cli/progress_bar.cc cli/prompt_batch.cc cli/prompts_file.cc cli/request_flags.cc
          cli/saving.cc cli/status.cc cli/terminal_text.cc
  DEPS tessera_client tessera_health_proto tessera_flags tessera_media tessera_planner)

add_executable(tessera cli/main.cc)
target_link_libraries(tessera PRIVATE tessera_cli)
