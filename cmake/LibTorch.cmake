# Defines `libtorch` and, where that LibTorch has CUDA, `libtorch_cuda`, `cublas_lt`, perhaps
# `cudnn`, TESSERA_CUDA and what Nvcc.cmake does.
#
# TorchConfig.cmake is not used: it demands nvcc, and it puts LibTorch's old Protobuf headers in
# front of the system's.
set(TESSERA_TORCH_DIR "" CACHE PATH "LibTorch, or the `torch` folder of an installed PyTorch wheel")
if(NOT EXISTS ${TESSERA_TORCH_DIR}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "No LibTorch in TESSERA_TORCH_DIR ('${TESSERA_TORCH_DIR}'). "
                      "Set it, or run ./run build, which installs one.")
endif()
set(torch_lib ${TESSERA_TORCH_DIR}/lib)

# Releases differ in what a CUDA graph frees when it is destroyed, which the graph cache relies on.
set(torch_version_header ${TESSERA_TORCH_DIR}/include/torch/headeronly/version.h)
if(EXISTS ${torch_version_header})
  file(READ ${torch_version_header} torch_version_text)
  string(REGEX MATCH "[0-9]+[.][0-9]+[.][0-9]+" TESSERA_TORCH_VERSION "${torch_version_text}")
endif()
if(NOT TESSERA_TORCH_VERSION MATCHES "^2[.]11[.]")
  message(WARNING "Tessera is written for LibTorch 2.11, and this is another version")
endif()

add_library(libtorch INTERFACE)
# -pthread here, or the precompiled header would not serve targets that get it from elsewhere.
target_compile_options(libtorch INTERFACE -pthread
  -idirafter${TESSERA_TORCH_DIR}/include
  -idirafter${TESSERA_TORCH_DIR}/include/torch/csrc/api/include)
target_compile_definitions(libtorch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(libtorch INTERFACE ${torch_lib}/libtorch_cpu.so ${torch_lib}/libc10.so)

if(NOT EXISTS ${torch_lib}/libtorch_cuda.so)
  set(TESSERA_CUDA OFF)
  message(STATUS "This LibTorch has no CUDA: building for CPUs only")
  return()
endif()
set(TESSERA_CUDA ON)

add_library(libtorch_cuda INTERFACE)
target_compile_definitions(libtorch_cuda INTERFACE USE_C10D_NCCL)
target_link_libraries(libtorch_cuda INTERFACE
  libtorch ${torch_lib}/libtorch_cuda.so ${torch_lib}/libc10_cuda.so)

cmake_path(SET nvidia_wheels NORMALIZE ${TESSERA_TORCH_DIR}/../nvidia)
if(EXISTS ${nvidia_wheels}/cu13/include/crt)
  # NVIDIA's wheels beside PyTorch's hold the very toolkit and NCCL that it was built with.
  target_include_directories(libtorch_cuda SYSTEM INTERFACE
    ${nvidia_wheels}/cu13/include ${nvidia_wheels}/cu13/include/cccl ${nvidia_wheels}/nccl/include)
else()
  find_package(CUDAToolkit REQUIRED)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nvidia_wheels}/nccl/include ${CUDAToolkit_INCLUDE_DIRS}
            REQUIRED)
  target_include_directories(libtorch_cuda SYSTEM INTERFACE
    ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
endif()

# The wheels' libraries where there are any: LibTorch loads their cuBLAS, which must not meet
# another release's cuBLASLt.
add_library(cublas_lt INTERFACE)
if(EXISTS ${nvidia_wheels}/cu13/lib/libcublasLt.so.13)
  target_link_libraries(libtorch_cuda INTERFACE ${nvidia_wheels}/cu13/lib/libcudart.so.13)
  target_link_libraries(cublas_lt INTERFACE ${nvidia_wheels}/cu13/lib/libcublasLt.so.13)
else()
  target_link_libraries(libtorch_cuda INTERFACE CUDA::cudart)
  target_link_libraries(cublas_lt INTERFACE CUDA::cublasLt)
endif()

# Only the one that LibTorch loads, since they share a handle.
if(EXISTS ${nvidia_wheels}/cudnn/lib/libcudnn.so.9)
  add_library(cudnn INTERFACE)
  target_include_directories(cudnn SYSTEM INTERFACE ${nvidia_wheels}/cudnn/include)
  target_link_libraries(cudnn INTERFACE ${nvidia_wheels}/cudnn/lib/libcudnn.so.9)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Nvcc.cmake)
