tessera_library(scheduler DEPS absl::time)
