add_executable(tessera-worker conversions.cc coordinator_link.cc join.cc main.cc rank.cc)
target_link_libraries(tessera-worker PRIVATE
  tessera_diagnostics tessera_engine tessera_net tessera_settings tessera_worker_proto)
