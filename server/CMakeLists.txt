add_subdirectory(runtime)
add_subdirectory(scheduler)
add_subdirectory(metrics)
add_subdirectory(cluster)
add_subdirectory(web)
add_subdirectory(api)
add_subdirectory(http)

tessera_library(server_options
  SOURCES access_flags.cc options.cc placement_flags.cc
  DEPS tessera_api tessera_planner tessera_settings)

add_executable(tessera-server main.cc ready_file.cc server.cc)
target_link_libraries(tessera-server PRIVATE
  tessera_http tessera_server_options nlohmann_json::nlohmann_json)
