cmake_minimum_required(VERSION 3.25)
project(Tessera VERSION 0.1.0 LANGUAGES C CXX)

option(TESSERA_TESTS "Build the tests" ON)
set(TESSERA_SANITIZE "" CACHE STRING "What -fsanitize gets, such as thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The time goes into LibTorch's kernels, so -O3 would only slow the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Most of a file's time goes into the same headers, so a release compiles eight files as one.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(TESSERA_SANITIZE)
  # NDEBUG stays, since the system's Protobuf and Abseil were built with it.
  add_compile_options(-fsanitize=${TESSERA_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                      -Wno-maybe-uninitialized)
  add_link_options(-fsanitize=${TESSERA_SANITIZE})
endif()
add_compile_definitions(TESSERA_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})

include(cmake/Dependencies.cmake)
include(cmake/LibTorch.cmake)
include(cmake/Library.cmake)
include(cmake/Relocatable.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(client)
include(cmake/Arrows.cmake)

# The server looks for its built-in model at ../share/tessera/models, from its own folder.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/tessera)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models ${PROJECT_BINARY_DIR}/share/tessera/models SYMBOLIC)
install(TARGETS tessera-server tessera-worker tessera-train tessera)
install(DIRECTORY models DESTINATION share/tessera)
include(cmake/ClientPackage.cmake)
include(cmake/Archive.cmake)

if(TESSERA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools/bench)
endif()
