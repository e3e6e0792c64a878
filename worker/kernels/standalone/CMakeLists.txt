# The kernels with their tests and benchmark, for a host that has only PyTorch's wheel, nvcc, CMake
# and GoogleTest. See docs/kernels.md.
cmake_minimum_required(VERSION 3.25)
project(TesseraKernels LANGUAGES CXX)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
option(CMAKE_UNITY_BUILD "Compile a target's files as one" ON)
add_compile_options(-O2 -Wall -Wextra -Wno-missing-field-initializers
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
include_directories(${root})

find_package(GTest CONFIG REQUIRED)
set(TESSERA_NVCC_FLAGS -lineinfo)  # For compute-sanitizer. It puts this checkout's path in programs.
include(${root}/cmake/LibTorch.cmake)
include(${root}/cmake/Library.cmake)

enable_testing()
add_subdirectory(${root}/worker/kernels kernels)
add_subdirectory(${root}/tests/worker/kernels tests)

if(TARGET tessera_kernels_gpu)
  add_executable(kernel_benchmark benchmark.cc)
  target_link_libraries(kernel_benchmark PRIVATE tessera_kernels libtorch_cuda)
  tessera_use_aten(kernel_benchmark)
endif()
