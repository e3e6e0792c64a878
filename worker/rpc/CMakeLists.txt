add_executable(tessera-worker conversions.cc coordinator_link.cc forked_ranks.cc join.cc main.cc
               rank.cc tools.cc verify.cc)
target_link_libraries(tessera-worker PRIVATE
  tessera_engine tessera_net tessera_planner tessera_settings tessera_worker_proto)
