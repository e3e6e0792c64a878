# One suite in two programs: with the kernels as nvcc compiles them, and as plain C++.
add_library(kernel_suite OBJECT
  fused_fp8_test.cc fused_group_norm_test.cc fused_layers_test.cc fused_levels_test.cc
  fused_products_test.cc kernel_test.cc)
target_link_libraries(kernel_suite PUBLIC GTest::gtest tessera_fused_ops)
tessera_use_aten(kernel_suite)

add_library(simulated_kernels OBJECT simulator/grid.cc simulator/kernels.cc)
target_include_directories(simulated_kernels PRIVATE simulator)
target_link_libraries(simulated_kernels PRIVATE libtorch)
# A misaligned access stops the program, as it does on a GPU. The trap needs no runtime library.
target_compile_options(simulated_kernels PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing
                       -fsanitize=alignment -fsanitize-undefined-trap-on-error)
# A fortified longjmp refuses to go to another fiber's stack.
set_source_files_properties(simulator/grid.cc PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)
add_library(simulated_runtime OBJECT simulator/runtime.cc)
tessera_use_aten(simulated_runtime)

add_executable(simulated_kernel_tests simulator/device.cc simulator/grid_test.cc)
target_link_libraries(simulated_kernel_tests PRIVATE
  kernel_suite simulated_kernels simulated_runtime GTest::gtest_main)
tessera_use_aten(simulated_kernel_tests)
# Each program is one test, since loading LibTorch takes longer than most of its cases.
add_test(NAME Kernels.simulated COMMAND simulated_kernel_tests --gtest_brief=1)
set_tests_properties(Kernels.simulated PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_NUM_THREADS=1)

if(TESSERA_CUDA AND TESSERA_NVCC)
  add_executable(kernel_tests gpu_test.cc)
  target_link_libraries(kernel_tests PRIVATE kernel_suite libtorch_cuda)
  tessera_use_aten(kernel_tests)
  add_test(NAME Kernels.gpu COMMAND kernel_tests --gtest_brief=1)
  set_tests_properties(Kernels.gpu PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endif()

tessera_test(launch_count_tests SOURCES launch_count_test.cc
  DEPS simulated_kernels simulated_runtime tessera_engine)
tessera_use_aten(launch_count_tests)

# A second set of programs, whose worker runs the fused kernels on the CPU.
set(simulated ${PROJECT_BINARY_DIR}/simulated)
add_executable(simulated_worker)
target_link_libraries(simulated_worker PRIVATE
  simulated_kernels simulated_runtime tessera_worker_main)
set_target_properties(simulated_worker PROPERTIES
  OUTPUT_NAME tessera-worker RUNTIME_OUTPUT_DIRECTORY ${simulated}/bin)
add_custom_target(simulated_programs ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different
          $<TARGET_FILE:tessera-server> $<TARGET_FILE:tessera> ${simulated}/bin
  DEPENDS simulated_worker tessera-server tessera)
foreach(folder lib share)
  file(MAKE_DIRECTORY ${simulated})
  file(CREATE_LINK ../${folder} ${simulated}/${folder} SYMBOLIC)
endforeach()
