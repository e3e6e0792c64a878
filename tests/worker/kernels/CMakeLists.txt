# One suite in two programs: with the kernels as nvcc compiles them, and as plain C++.
add_library(kernel_suite OBJECT
  fused_fp8_test.cc fused_group_norm_test.cc fused_layers_test.cc fused_levels_test.cc
  kernel_test.cc)
target_link_libraries(kernel_suite PUBLIC GTest::gtest_main tessera_fused_ops)
tessera_use_aten(kernel_suite)

add_library(simulated_kernels OBJECT simulator/grid.cc simulator/kernels.cc)
target_include_directories(simulated_kernels PRIVATE simulator)
target_link_libraries(simulated_kernels PRIVATE libtorch)
# A misaligned access stops the program, as it does on a GPU. The trap needs no runtime library.
target_compile_options(simulated_kernels PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing
                       -fsanitize=alignment -fsanitize-undefined-trap-on-error)

add_executable(simulated_kernel_tests simulator/grid_test.cc simulator/runtime.cc)
target_link_libraries(simulated_kernel_tests PRIVATE kernel_suite simulated_kernels)
tessera_use_aten(simulated_kernel_tests)
# Each program is one test, since loading LibTorch takes longer than most of its cases.
add_test(NAME Kernels.simulated COMMAND simulated_kernel_tests --gtest_brief=1)
set_tests_properties(Kernels.simulated PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_NUM_THREADS=1)

if(TARGET tessera_kernels_gpu)
  add_executable(kernel_tests gpu_test.cc)
  target_link_libraries(kernel_tests PRIVATE kernel_suite tessera_kernels libtorch_cuda)
  tessera_use_aten(kernel_tests)
  add_test(NAME Kernels.gpu COMMAND kernel_tests --gtest_brief=1)
  set_tests_properties(Kernels.gpu PROPERTIES TIMEOUT 300)
endif()
