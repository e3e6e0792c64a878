tessera_library(kernels ATEN
  SOURCES aten_norms.cc aten_ops.cc aten_products.cc aten_quantise.cc choice.cc methods.cc ops.cc
          shape_ops.cc)

if(TESSERA_CUDA)
  tessera_library(card SOURCES cuda_card.cc)
  target_link_libraries(tessera_card PRIVATE libtorch_cuda)
else()
  tessera_library(card ATEN SOURCES no_cuda_card.cc)
endif()

if(TESSERA_CUDA AND TESSERA_NVCC)
  # Without the precompiled header, which was built without CUDA's definitions.
  tessera_library(kernels_gpu SOURCES gpu/library_product.cc gpu/runtime.cc)
  tessera_cuda_sources(tessera_kernels_gpu
    SOURCES gpu/elementwise.cu gpu/group_norm.cu gpu/levels.cu gpu/qk_norm.cu gpu/quantise.cu
            gpu/rows.cu)
  tessera_cuda_sources(tessera_kernels_gpu HOPPER SOURCES gpu/hopper/attention.cu gpu/hopper/product.cu)
  target_link_libraries(tessera_kernels_gpu PRIVATE libtorch_cuda cublas_lt)
  if(TARGET cudnn)
    target_sources(tessera_kernels_gpu PRIVATE gpu/library_conv.cc)
    target_link_libraries(tessera_kernels_gpu PRIVATE cudnn)
  else()
    target_sources(tessera_kernels_gpu PRIVATE gpu/no_library_conv.cc)
  endif()
else()
  tessera_library(kernels_gpu ATEN SOURCES gpu/absent.cc)
endif()

# Needs no CUDA header. The tests link their simulation of the kernels in front of the real ones.
tessera_library(fused_ops ATEN
  SOURCES form_checks.cc fused_attention.cc fused_convs.cc fused_group_norm.cc fused_linear.cc
          fused_ops.cc fused_row_norms.cc product_ways.cc tuner.cc
  DEPS tessera_kernels tessera_kernels_gpu)
