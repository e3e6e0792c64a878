# Finds TESSERA_NVCC and defines tessera_cuda_sources.
#
# CMake's CUDA language is not used. It would run nvcc's slow front end once for each architecture,
# and put commands that clang-tidy cannot read into compile_commands.json.
set(TESSERA_CUDA_ARCHITECTURES 80 89 90 100 120 CACHE STRING "The GPUs to compile the kernels for")

# Only one that goes with LibTorch's CUDA: that of tools/setup/setup.sh, NVIDIA's wheel beside
# PyTorch's, or that of the toolkit in use.
find_program(TESSERA_NVCC nvcc NO_DEFAULT_PATH DOC "The compiler of the fused kernels"
  PATHS ${TESSERA_TORCH_DIR}/../../../../nvcc/nvidia/cu13/bin ${nvidia_wheels}/cu13/bin
        ${CUDAToolkit_BIN_DIR})
if(NOT TESSERA_NVCC)
  message(STATUS "No TESSERA_NVCC: building without the fused kernels")
  return()
endif()

# Each GPU's code comes from the PTX of the latest generation that the kernels tell apart: Ada
# converts to fp8 in hardware, and from Hopper on a kernel must wait for the one before. The oldest
# and the newest PTX are kept too, for the driver to compile for any other GPU.
execute_process(COMMAND ${TESSERA_NVCC} --list-gpu-code OUTPUT_VARIABLE known_codes
                COMMAND_ERROR_IS_FATAL ANY)
set(cuda_codes -gencode=arch=compute_90,code=compute_90)
foreach(architecture IN LISTS TESSERA_CUDA_ARCHITECTURES)
  if(NOT known_codes MATCHES "sm_${architecture}\n")
    continue()
  elseif(architecture LESS 89)
    list(APPEND cuda_codes -gencode=arch=compute_80,code=compute_80
                           -gencode=arch=compute_80,code=sm_${architecture})
  elseif(architecture EQUAL 89)
    list(APPEND cuda_codes -gencode=arch=compute_89,code=sm_89)
  else()
    list(APPEND cuda_codes -gencode=arch=compute_90,code=sm_${architecture})
  endif()
endforeach()
list(REMOVE_DUPLICATES cuda_codes)

# tessera_cuda_sources(TARGET [HOPPER] SOURCES FILE.cu...) compiles the files into the target. With
# HOPPER they are for compute capability 9.0 alone, and may use its own instructions.
function(tessera_cuda_sources target)
  cmake_parse_arguments(arg "HOPPER" "" "SOURCES" ${ARGN})
  if(arg_HOPPER)
    set(cuda_codes -gencode=arch=compute_90a,code=sm_90a)
  endif()
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)

  foreach(source IN LISTS arg_SOURCES)
    cmake_path(GET source FILENAME name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} ${TESSERA_NVCC} DEPFILE ${object}.d
      COMMAND ${TESSERA_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 -I${root}
              ${cuda_codes} -Xcompiler=-fPIC,-Wall,-Wextra,-Wno-missing-field-initializers
              -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
              -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      COMMENT "Building CUDA object ${source}" VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
endfunction()
