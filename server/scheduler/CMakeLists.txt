tessera_library(scheduler
  SOURCES fair_queue.cc memory_model.cc running_jobs.cc scheduler.cc seating.cc
  DEPS absl::time)
