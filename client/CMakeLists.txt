tessera_library(client SOURCES client.cc DEPS tessera_api_proto tessera_net absl::random_random)

tessera_library(cli
  SOURCES cli/bench.cc cli/connection_flags.cc cli/generate.cc cli/input_file.cc cli/load.cc
          cli/output_names.cc cli/plan.cc cli/plan_flags.cc cli/progress_bar.cc cli/prompt_batch.cc
          cli/prompts_file.cc cli/request_flags.cc cli/saving.cc
  DEPS tessera_client tessera_health_proto tessera_planner CLI11::CLI11 ICU::uc)

add_executable(tessera cli/main.cc)
target_link_libraries(tessera PRIVATE tessera_cli)
