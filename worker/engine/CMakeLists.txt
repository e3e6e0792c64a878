tessera_library(engine_device ATEN SOURCES cpu_weight_memory.cc device.cc
  DEPS tessera_comm tessera_job tessera_weights)

if(TESSERA_CUDA)
  # Without the precompiled header, which was built without CUDA's definitions.
  tessera_library(engine_cuda SOURCES cuda_device.cc cuda_weight_memory.cc
    DEPS tessera_comm_nccl tessera_engine_device)
  target_link_libraries(tessera_engine_cuda PRIVATE libtorch_cuda)
else()
  tessera_library(engine_cuda ATEN SOURCES no_cuda_device.cc DEPS tessera_engine_device)
endif()

tessera_library(engine ATEN
  SOURCES admission.cc counting_allocator.cc cpu_device.cc engine.cc frames.cc graph_cache.cc
          graph_transfers_check.cc host_memory.cc inspection.cc dry_run.cc model_choices.cc
          loaded_model.cc model_runner.cc rank_team.cc rank_teams.cc
          model_fit.cc opened_model.cc rank_models.cc weight_store.cc
          sample_spec.cc self_test.cc stage_shape.cc step_loop.cc tuned_kernels.cc
          moves.cc
  DEPS tessera_engine_cuda tessera_fused_ops tessera_parallel tessera_planner tessera_tasks)
