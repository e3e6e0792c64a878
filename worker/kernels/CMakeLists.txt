tessera_library(aten_ops ATEN SOURCES aten_ops.cc aten_quantise.cc)
# Needs no CUDA header. A program links it with the kernels, or with the tests' simulation of them.
tessera_library(fused_ops ATEN SOURCES fused_ops.cc DEPS tessera_aten_ops)

tessera_library(kernels ATEN SOURCES choice.cc fp8.cc ops.cc upsample.cc DEPS tessera_aten_ops)

if(TESSERA_CUDA AND TESSERA_NVCC)
  # Without the precompiled header, which was built without CUDA's definitions.
  tessera_library(kernels_gpu SOURCES gpu/runtime.cc)
  tessera_cuda_sources(tessera_kernels_gpu
    gpu/elementwise.cu gpu/group_norm.cu gpu/layer_norm.cu gpu/levels.cu gpu/quantise_rows.cu)
  target_link_libraries(tessera_kernels_gpu PRIVATE libtorch_cuda cublas_lt)
  target_sources(tessera_kernels PRIVATE with_kernels.cc)
  target_link_libraries(tessera_kernels PUBLIC tessera_fused_ops tessera_kernels_gpu)
else()
  target_sources(tessera_kernels PRIVATE without_kernels.cc)
endif()
