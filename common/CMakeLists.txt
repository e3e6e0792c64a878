tessera_library(common
  SOURCES child_process.cc files.cc layout.cc limits.cc log.cc mesh.cc partition.cc
          structure.cc text.cc
  DEPS absl::statusor absl::strings absl::str_format absl::time ICU::uc Threads::Threads)

add_subdirectory(planner)
