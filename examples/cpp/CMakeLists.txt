cmake_minimum_required(VERSION 3.25)
project(Paint LANGUAGES C CXX)

find_package(Tessera 0.1 REQUIRED)

add_executable(paint paint.cc)
target_link_libraries(paint PRIVATE Tessera::client)
