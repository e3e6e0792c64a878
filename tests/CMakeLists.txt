find_package(GTest CONFIG REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
include(GoogleTest)

tessera_library(test_support SOURCES support/files.cc DEPS GTest::gmock tessera_base)

# Few programs, since each link is slow.
function(tessera_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE tessera_test_support GTest::gmock_main ${arg_DEPS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 NO_PRETTY_VALUES
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                       PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_NUM_THREADS=1)
endfunction()

file(GLOB_RECURSE without_tensors CONFIGURE_DEPENDS common/*.cc server/*.cc)
list(FILTER without_tensors EXCLUDE REGEX /child_process_test)
tessera_test(coordinator_tests
  SOURCES ${without_tensors}
          client/output_names_test.cc client/prompts_file_test.cc client/request_flags_test.cc
  DEPS tessera_cli tessera_grpc tessera_server_options PkgConfig::spng)

tessera_test(client_tests
  SOURCES client/videos_test.cc client/commands_test.cc client/complete_test.cc client/fake_server.cc
          client/saving_test.cc
  DEPS tessera_client tessera_media)
add_dependencies(client_tests tessera)

# Apart, because its tests fork.
tessera_test(diagnostics_tests
  SOURCES common/base/child_process_test.cc worker/diagnostics/kernel_table_test.cc
          worker/diagnostics/self_test_run_test.cc
  DEPS tessera_diagnostics_host)

file(GLOB_RECURSE with_tensors CONFIGURE_DEPENDS worker/*.cc)
list(FILTER with_tensors EXCLUDE REGEX "/tests/worker/(diagnostics|kernels)/")
tessera_test(worker_tests
  SOURCES support/in_process.cc support/tensors.cc ${with_tensors} worker/kernels/fp8_test.cc
          worker/kernels/ops_test.cc worker/kernels/tuner_test.cc worker/kernels/upsample_test.cc
  DEPS tessera_engine)
tessera_use_aten(worker_tests)

tessera_test(training_tests
  SOURCES support/tensors.cc training/checkpoint_format_test.cc training/data_test.cc
          training/layers_test.cc training/run_test.cc
  DEPS tessera_training)
tessera_use_aten(training_tests)
add_dependencies(training_tests tessera-train)

tessera_test(serving_tests
  SOURCES serving/command_line_test.cc serving/faults_test.cc serving/generate_test.cc
          serving/lifecycle_test.cc serving/observability_test.cc serving/planner_test.cc
          serving/scheduling_test.cc serving/security_test.cc serving/tools_test.cc
          serving/changing_files_test.cc support/images.cc support/test_server.cc
  DEPS tessera_client tessera_health_proto tessera_launch
       nlohmann_json::nlohmann_json PkgConfig::httplib PkgConfig::spng)
add_dependencies(serving_tests tessera tessera-server tessera-worker)

# The tests in Python. support/needs.py says when one that lacks something may be skipped.
cmake_path(SET venv_bin NORMALIZE ${TESSERA_TORCH_DIR}/../../../../bin)
set(python python3)
if(EXISTS ${venv_bin}/python)
  set(python ${venv_bin}/python)
endif()
set(own_libtorch ON)
if(EXISTS ${venv_bin}/../libtorch.installed) # By tools/setup/setup.sh.
  set(own_libtorch OFF)
endif()
function(tessera_python_test name file)
  # The tests share their bytecode: compiling diffusers' imports takes longer than running them.
  add_test(NAME ${name} COMMAND ${python} -X pycache_prefix=${PROJECT_BINARY_DIR}/pycache
                                ${CMAKE_CURRENT_SOURCE_DIR}/support/launch.py
                                ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT "OWN_LIBTORCH=${own_libtorch};OMP_NUM_THREADS=1")
endfunction()
tessera_python_test(Support.needs support/needs_test.py)

if(TESSERA_CUDA)
  add_library(stand_in_cudart MODULE hosts/stand_in_cudart.cc)
  target_include_directories(stand_in_cudart SYSTEM PRIVATE
    $<TARGET_PROPERTY:libtorch_cuda,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(stand_in_cudart PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  tessera_python_test(Hosts.gpus hosts/gpus_test.py
                      ${PROJECT_BINARY_DIR}/bin $<TARGET_FILE:stand_in_cudart>)
endif()
foreach(name partition_and_freeze torchrun killed_coordinator small_shared_memory firewall)
  tessera_python_test(Hosts.${name} hosts/hosts_test.py
                      ${PROJECT_BINARY_DIR}/bin ${venv_bin}/torchrun Hosts.test_${name})
endforeach()
foreach(name Families InputImages Loras)
  tessera_python_test(Diffusers.${name} models/diffusers_test.py ${name})
endforeach()
foreach(name Families RealSizes)
  tessera_python_test(PatchModels.${name} models/patch_models_test.py ${name})
endforeach()
foreach(name Flux Klein ZImage)
  tessera_python_test(Files.${name} models/transformer_files_test.py ${name})
endforeach()
tessera_python_test(Files.StableDiffusion models/sd_files_test.py)
tessera_python_test(PatchModels.Layouts models/patch_layouts_test.py)
tessera_python_test(Diffusers.Declared models/declared_test.py)
foreach(name Images Transformers Faults)
  tessera_python_test(Fused.${name} models/fused_test.py ${name})
endforeach()
foreach(name small_cards text video)
  tessera_python_test(Transformers.${name} models/${name}_test.py)
endforeach()
foreach(name block_cache editing inpainting ip_adapter lora_kinds passes prompts samplers)
  tessera_python_test(Requests.${name} models/${name}_test.py)
endforeach()
foreach(name elastic many_models swapped_families)
  tessera_python_test(Sharing.${name} models/${name}_test.py)
endforeach()
foreach(name convert fetch fetch_faults)
  tessera_python_test(Tools.${name} tools/hub/${name}_test.py)
endforeach()
foreach(name calls files install models server)
  tessera_python_test(PythonClient.${name} client/python/${name}_test.py)
endforeach()
foreach(name chart compose monitoring slurm)
  tessera_python_test(Deploy.${name} deploy/${name}_test.py)
endforeach()
foreach(name access api limits log memory models openapi tasks webui)
  tessera_python_test(Http.${name} http/${name}_test.py)
endforeach()
foreach(name checkpoints references runs)
  tessera_python_test(Training.${name} training/${name}_test.py)
endforeach()
foreach(name commands model_flags plan precedence reports)
  tessera_python_test(Programs.${name} programs/${name}_test.py)
endforeach()
foreach(name configuration weights)
  tessera_python_test(Releases.${name} releases/${name}_test.py)
endforeach()
foreach(name examples migrating tables)
  tessera_python_test(Docs.${name} docs/${name}_test.py)
endforeach()
tessera_python_test(Tools.simulate_load tools/simulate_load_test.py)
tessera_python_test(Install.rpath install/rpath_test.py)
tessera_python_test(Install install/install_test.py ${PROJECT_BINARY_DIR} ${TESSERA_TORCH_DIR})
foreach(name models page recipes tasks)
  tessera_python_test(Web.${name} web/${name}_test.py)
endforeach()

add_subdirectory(fuzz)
add_subdirectory(worker/kernels)
