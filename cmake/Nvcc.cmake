# Finds TESSERA_NVCC and defines tessera_cuda_sources.
#
# CMake's CUDA language is not used. It would run nvcc's slow front end once for each architecture,
# and put commands that clang-tidy cannot read into compile_commands.json.
set(TESSERA_CUDA_ARCHITECTURES 80 89 90 100 120 CACHE STRING "The GPUs to compile the kernels for")

# Only one that goes with LibTorch's CUDA: that of tools/setup.sh, NVIDIA's wheel beside PyTorch's,
# or that of the toolkit in use.
find_program(TESSERA_NVCC nvcc NO_DEFAULT_PATH DOC "The compiler of the fused kernels"
  PATHS ${TESSERA_TORCH_DIR}/../../../../nvcc/nvidia/cu13/bin ${nvidia_wheels}/cu13/bin
        ${CUDAToolkit_BIN_DIR})
if(NOT TESSERA_NVCC)
  message(STATUS "No TESSERA_NVCC: building without the fused kernels")
  return()
endif()

# tessera_cuda_sources(TARGET FILE.cu...) compiles the files into the target.
function(tessera_cuda_sources target)
  # The kernels use nothing newer than Ampere, so its PTX yields every GPU's code. It is kept too,
  # for the driver to compile for any other.
  set(codes compute_80)
  execute_process(COMMAND ${TESSERA_NVCC} --list-gpu-code OUTPUT_VARIABLE known
                  COMMAND_ERROR_IS_FATAL ANY)
  foreach(architecture IN LISTS TESSERA_CUDA_ARCHITECTURES)
    if(known MATCHES "sm_${architecture}\n")
      string(APPEND codes ,sm_${architecture})
    endif()
  endforeach()
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)

  foreach(source IN LISTS ARGN)
    cmake_path(GET source FILENAME name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} ${TESSERA_NVCC} DEPFILE ${object}.d
      COMMAND ${TESSERA_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2 -I${root} ${TESSERA_NVCC_FLAGS}
              --gpu-architecture=compute_80 --gpu-code=${codes} -Xcompiler=-fPIC,-Wall,-Wextra
              -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
              -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
      COMMENT "Building CUDA object ${source}" VERBATIM)
    target_sources(${target} PRIVATE ${object})
  endforeach()
endfunction()
