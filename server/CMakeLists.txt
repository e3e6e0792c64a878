add_subdirectory(runtime)
add_subdirectory(scheduler)
add_subdirectory(metrics)
add_subdirectory(cluster)
add_subdirectory(requests)
add_subdirectory(frontends)

tessera_library(server_options
  SOURCES access_flags.cc options.cc placement_flags.cc
  DEPS tessera_flags tessera_planner tessera_requests)

add_executable(tessera-server main.cc ready_file.cc server.cc)
target_link_libraries(tessera-server PRIVATE tessera_grpc tessera_routes tessera_server_options)
