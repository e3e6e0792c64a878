// How a runner asks for a pass to be replayed from a graph.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "worker/comm/communicator.h"
#include "worker/parallel/denoiser.h"

namespace tessera::parallel {

// Tensors that a computation reads and writes in place, and that its graphs therefore keep alive.
class GraphState {
 public:
  virtual ~GraphState() = default;

  virtual int64_t bytes() const = 0;
};

// Passes share a graph if their batches have one size, extent, shape of conditioning and set of
// adapters, and the rest is equal. That must settle the inputs' shapes and all else that the
// computation depends on.
struct GraphKey {
  Batch batch;
  std::vector<int64_t> variant;
  std::shared_ptr<const GraphState> state;  // May be null.
  // The ranks that the computation may send to, if any. They all ask for the same passes.
  comm::Communicator* peers = nullptr;
};

// Tensors in, tensors out, and no other effect than on its key's state. Its transfers end within
// it. It may be kept, and so must own neither the rows nor their adapter.
using Computation = std::function<Tensors(const Tensors&)>;

// Returns computation(inputs), perhaps by replaying an earlier call with the same key. A rank that
// has no part in its peers' pass gives a null computation.
using Replay = std::function<Tensors(const GraphKey& key, const Tensors& inputs,
                                     const Computation& computation)>;

}  // namespace tessera::parallel
