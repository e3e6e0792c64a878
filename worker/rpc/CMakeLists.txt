add_executable(tessera-worker conversions.cc main.cc)
target_link_libraries(tessera-worker PRIVATE tessera_engine tessera_worker_proto)
