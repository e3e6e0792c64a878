tessera_library(scheduler SOURCES scheduler.cc DEPS absl::time)
