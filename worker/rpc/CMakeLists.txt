# A library, so that the tests can link a worker with simulated kernels.
add_library(tessera_worker_main OBJECT
  answers.cc conversions.cc coordinator_link.cc join.cc main.cc rank.cc)
target_link_libraries(tessera_worker_main PUBLIC
  tessera_diagnostics tessera_engine tessera_flags tessera_worker_proto)

add_executable(tessera-worker)
target_link_libraries(tessera-worker PRIVATE tessera_worker_main)
