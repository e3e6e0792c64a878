#pragma once

#include <memory>

#include "common/topology/mesh.h"
#include "worker/comm/communicator.h"
#include "worker/weights/safetensors.h"

namespace tessera::training {

// One rank's links to the others. Replicas share out a batch, and each is a pipeline of stages.
struct ProcessGroups {
  // Waits for the other ranks. `connect` is not called for a rank that is alone.
  ProcessGroups(const Mesh& mesh, int rank, at::Device device, const comm::Connector& connect);

  bool leads() const { return all->rank() == 0; }
  bool is_first_stage() const { return stages->rank() == 0; }
  bool is_last_stage() const { return stages->rank() == stages->size() - 1; }

  // Every rank's numbers, in rank order: [ranks, numbers], in fp64 on the CPU.
  at::Tensor Compare(at::ArrayRef<double> own) const;
  // Adds the later stages' fp32 tensors to those of the first, on the CPU.
  void CollectOnFirstStage(weights::TensorMap& tensors) const;

  at::Device device;
  std::unique_ptr<comm::Communicator> all;
  std::unique_ptr<comm::Communicator> replicas;  // The ranks that hold this stage.
  std::unique_ptr<comm::Communicator> stages;    // The ranks of this replica.
  std::unique_ptr<comm::Communicator> ends;      // Its first and last stage; null for the others.
};

}  // namespace tessera::training
