# What knows no tensors.
tessera_library(diagnostics_host
  SOURCES forked_ranks.cc kernel_table.cc self_test_report.cc self_test_run.cc workload.cc
  DEPS tessera_job tessera_launch)

# The CUPTI that LibTorch itself loads.
if(TESSERA_CUDA AND EXISTS ${nvidia_wheels}/cu13/lib/libcupti.so.13)
  set(cupti ${nvidia_wheels}/cu13/lib/libcupti.so.13)
elseif(TESSERA_CUDA AND TARGET CUDA::cupti)
  set(cupti CUDA::cupti)
endif()
if(cupti)
  tessera_library(diagnostics_cuda SOURCES cuda_tracer.cc DEPS tessera_base)
  target_link_libraries(tessera_diagnostics_cuda PRIVATE libtorch_cuda ${cupti})
else()
  tessera_library(diagnostics_cuda SOURCES no_cuda_tracer.cc)
endif()

tessera_library(diagnostics ATEN
  SOURCES cpu_tracer.cc group_dry_run.cc profile.cc rank_alone.cc self_test.cc tools.cc verify.cc
  DEPS tessera_diagnostics_cuda tessera_diagnostics_host tessera_engine tessera_flags)
