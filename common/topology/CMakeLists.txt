tessera_library(topology DEPS tessera_base)

add_subdirectory(planner)
