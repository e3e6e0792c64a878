add_executable(tessera-worker conversions.cc main.cc tools.cc)
target_link_libraries(tessera-worker PRIVATE
  tessera_engine tessera_planner tessera_worker_proto CLI11::CLI11)
