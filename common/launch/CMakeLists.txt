tessera_library(launch DEPS tessera_topology)
target_compile_definitions(tessera_launch PRIVATE TESSERA_HAS_CUDA=$<BOOL:${TESSERA_CUDA}>)
