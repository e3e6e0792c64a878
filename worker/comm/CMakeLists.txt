tessera_library(comm ATEN
  SOURCES c10d.cc codec.cc communicator.cc first_transfers.cc gloo.cc nccl_network.cc
          nccl_peers.cc null_communicator.cc subset.cc tensor_lists.cc
  DEPS tessera_kernels tessera_launch)

if(TESSERA_CUDA)
  # Without the precompiled header, which was built without CUDA's definitions.
  tessera_library(comm_nccl SOURCES nccl.cc DEPS tessera_comm)
  target_link_libraries(tessera_comm_nccl PRIVATE libtorch_cuda)
endif()
