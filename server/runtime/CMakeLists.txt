tessera_library(runtime SOURCES event_loop.cc DEPS tessera_net absl::synchronization)
