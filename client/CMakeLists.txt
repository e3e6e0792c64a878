tessera_library(client SOURCES client.cc DEPS tessera_api_proto tessera_net absl::random_random)

tessera_library(cli
  SOURCES cli/bench.cc cli/generate.cc cli/load.cc cli/output_names.cc cli/plan.cc
          cli/progress_bar.cc
  DEPS tessera_client tessera_health_proto tessera_planner)

add_executable(tessera cli/main.cc)
target_link_libraries(tessera PRIVATE tessera_cli CLI11::CLI11)
