#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <utility>
#include <vector>

#include "worker/engine/device.h"
#include "worker/parallel/stage_runner.h"

namespace tessera::engine {

// Records a computation once for each key, as a CUDA graph on a GPU, and replays it from then on.
// Keeps the `capacity` most recently used.
class GraphCache {
 public:
  GraphCache(Recorder record, size_t capacity) : record_(std::move(record)), capacity_(capacity) {}

  // A parallel::Replay. The results are the caller's own: no later replay overwrites them. Each
  // call does the work, and so its transfers, exactly once, whether it records or replays.
  nn::Tensors Run(const std::vector<int64_t>& key, const nn::Tensors& inputs,
                  const parallel::Computation& computation);

 private:
  // A graph reads and writes fixed addresses.
  struct Graph {
    std::vector<int64_t> key;
    nn::Tensors inputs;
    nn::Tensors outputs;
    std::function<void()> replay;
  };

  Recorder record_;
  size_t capacity_;
  std::list<Graph> graphs_;  // The most recently used first.
};

}  // namespace tessera::engine
