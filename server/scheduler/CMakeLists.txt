tessera_library(scheduler SOURCES memory_model.cc running_jobs.cc scheduler.cc DEPS absl::time)
