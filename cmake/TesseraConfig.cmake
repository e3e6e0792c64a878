# What find_package(Tessera) reads. It defines Tessera::client.
include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(Protobuf)
find_dependency(gRPC CONFIG)
find_dependency(ICU COMPONENTS uc)
include(${CMAKE_CURRENT_LIST_DIR}/TesseraTargets.cmake)
