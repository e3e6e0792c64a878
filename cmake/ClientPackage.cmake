# Installs the C++ client as the CMake package Tessera, with the target Tessera::client.
include(CMakePackageConfigHelpers)

# One archive, of objects that the programs are made from too. They may go into a shared library.
set_target_properties(
  tessera_api_proto tessera_client tessera_base tessera_details_proto tessera_net
  PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Each of these needs an object of its own.
set_source_files_properties(
  common/base/log.cc common/base/text.cc common/net/channel.cc common/net/grpc_status.cc
  TARGET_DIRECTORY tessera_base tessera_net PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(client_package STATIC
  $<TARGET_OBJECTS:tessera_client>
  $<TARGET_OBJECTS:tessera_api_proto>
  $<TARGET_OBJECTS:tessera_details_proto>
  "$<FILTER:$<TARGET_OBJECTS:tessera_net>,INCLUDE,/(channel|grpc_status)[.]cc>"
  "$<FILTER:$<TARGET_OBJECTS:tessera_base>,INCLUDE,/(log|text)[.]cc>")
set_target_properties(client_package PROPERTIES
  EXPORT_NAME client OUTPUT_NAME tessera_client LINKER_LANGUAGE CXX)
target_compile_features(client_package INTERFACE cxx_std_17)
target_link_libraries(client_package
  PUBLIC absl::statusor absl::time protobuf::libprotobuf
  PRIVATE absl::cord absl::random_random absl::str_format gRPC::grpc++ ICU::uc)
add_dependencies(tessera client_package)  # Building the programs builds all that is installed.

install(TARGETS client_package EXPORT TesseraTargets ARCHIVE DESTINATION lib
        INCLUDES DESTINATION include)
install(DIRECTORY include/tessera DESTINATION include)
install(FILES proto/tessera/v1/tessera.proto ${PROJECT_BINARY_DIR}/proto/tessera/v1/tessera.pb.h
        DESTINATION include/tessera/v1)

write_basic_package_version_file(TesseraConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT TesseraTargets NAMESPACE Tessera:: DESTINATION lib/cmake/Tessera)
install(FILES cmake/TesseraConfig.cmake ${PROJECT_BINARY_DIR}/TesseraConfigVersion.cmake
        DESTINATION lib/cmake/Tessera)
