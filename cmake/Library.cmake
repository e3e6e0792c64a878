# One precompiled <ATen/ATen.h> serves every target that handles tensors.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/aten_pch.cc CONTENT "")
add_library(aten_pch OBJECT ${PROJECT_BINARY_DIR}/aten_pch.cc)
target_link_libraries(aten_pch PRIVATE libtorch)
target_precompile_headers(aten_pch PRIVATE <ATen/ATen.h>)

# Lets `target` include LibTorch. PRIVATE, so that no target gets LibTorch's headers by way of
# another: the server and the client must not need it.
function(tessera_use_aten target)
  target_link_libraries(${target} PRIVATE libtorch)
  target_precompile_headers(${target} REUSE_FROM aten_pch)
endfunction()

# tessera_library(NAME [ATEN] [SOURCES ...] DEPS ...) defines the static library tessera_NAME. Its
# sources are by default all of the folder's.
function(tessera_library name)
  cmake_parse_arguments(arg "ATEN" "" "SOURCES;DEPS" ${ARGN})
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS *.cc)
  endif()
  add_library(tessera_${name} STATIC ${arg_SOURCES})
  target_link_libraries(tessera_${name} PUBLIC ${arg_DEPS})
  if(arg_ATEN)
    tessera_use_aten(tessera_${name})
  endif()
endfunction()
