# Programs find their libraries from their own place, in the build folder and once installed.
# LibTorch is gigabytes, so lib/tessera/torch is a link to it.

# DT_RPATH, unlike DT_RUNPATH, also finds what a program's libraries need in their turn: those of
# the archive, and the builtins that NVRTC opens by name.
add_link_options(LINKER:--disable-new-dtags)

# A packager who sets CMAKE_INSTALL_RPATH has said where the libraries are, and needs no more.
if(CMAKE_INSTALL_RPATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
  return()
endif()

set(CMAKE_INSTALL_RPATH
  $ORIGIN/../lib/tessera
  $ORIGIN/../lib/tessera/torch/lib
  $ORIGIN/../lib/tessera/torch/../nvidia/cu13/lib
  $ORIGIN/../lib/tessera/torch/../nvidia/cudnn/lib
  ${CUDAToolkit_LIBRARY_DIR})
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tessera)
file(CREATE_LINK ${TESSERA_TORCH_DIR} ${PROJECT_BINARY_DIR}/lib/tessera/torch SYMBOLIC)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/tessera/torch DESTINATION lib/tessera)

configure_file(${CMAKE_CURRENT_LIST_DIR}/tessera-setup.sh ${PROJECT_BINARY_DIR}/tessera-setup @ONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/tessera-setup TYPE BIN)
