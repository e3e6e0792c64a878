tessera_library(net DEPS tessera_base tessera_details_proto absl::cord)
target_include_directories(tessera_net PUBLIC ${PROJECT_SOURCE_DIR}/include)

add_subdirectory(server)
