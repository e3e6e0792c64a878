tessera_library(common
  SOURCES files.cc log.cc mesh.cc text.cc
  DEPS absl::statusor absl::strings absl::str_format absl::time ICU::uc Threads::Threads)
