#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "worker/engine/device.h"
#include "worker/parallel/replay.h"

namespace tessera::engine {

// Records a computation once for each key, as a CUDA graph on a GPU, and replays it from then on.
//
// Beyond a budget of bytes it evicts the least recently used graphs. It counts their inputs and
// outputs, their pools, and the state that no row has. It never evicts a graph of this plan, of the
// previous one, or of the batch in which a live row took its latest step.
//
// NCCL wants a transfer recorded by all its ranks or by none. So a key's peers agree on each new
// graph's size (their largest) and on the budget (their smallest), and then all evict alike.
class GraphCache {
 public:
  using Account = std::function<void(const GraphMemory&)>;

  // `budget` gives this rank's bytes, and is asked after each recording. Where a device has several
  // caches, `account` hears of this one's memory in the device's place.
  GraphCache(Device& device, std::function<int64_t()> budget, Account account = nullptr)
      : device_(device), own_budget_(std::move(budget)), account_(std::move(account)) {}

  // A parallel::Replay. The results are the caller's own: no later replay overwrites them. Each
  // call does the work, and so its transfers, exactly once, whether it records or replays.
  nn::Tensors Run(const parallel::GraphKey& key, const nn::Tensors& inputs,
                  const parallel::Computation& computation);

  // Drops the graphs of adapters that are gone, and those beyond the budget.
  void EndPlan();
  // Drops all that no live row has used last. The device must have finished with them, and any
  // peers make the same call.
  void DropIdle();
  // Drops them all, likewise. Any peers make the same call before their next pass.
  void Clear();
  // What counts toward the budget. It is the same on all peers.
  int64_t AgreedBytes() const;

 private:
  struct Size {
    int64_t own = 0;
    int64_t agreed = 0;
  };

  // Graphs replay one at a time, so they may share their scratch memory. But a pool never shrinks,
  // so only those of one batch size and extent do, which need about the same.
  struct Pool {
    ScratchPool scratch;
    int64_t agreed_bytes = 0;
  };

  // A graph reads and writes fixed addresses.
  struct Graph {
    int64_t rows = 0;
    Extent extent;
    ConditioningShapes conditioning;
    int64_t adapter_id = 0;
    std::weak_ptr<const nn::Adapter> adapter;
    std::shared_ptr<const parallel::GraphState> state;
    std::vector<int64_t> variant;

    std::shared_ptr<Pool> pool;
    nn::Tensors inputs;
    nn::Tensors outputs;
    std::function<void()> replay;  // Null on a rank that has no part in it.

    Size tensor_bytes;
    Size state_bytes;
    int64_t last_plan = 0;
    std::weak_ptr<const void> lease;  // See Row::graph_lease.

    bool HasShapeOf(const parallel::GraphKey& key) const;
    // Whether it is for such a batch, though perhaps for another network or phase.
    bool Serves(const parallel::GraphKey& key) const;
  };

  // Gives the rows the lease that the graphs of their batch share, and returns it.
  std::shared_ptr<const void> Lease(const parallel::GraphKey& key);
  // Adds a graph at the front.
  nn::Tensors Record(const parallel::GraphKey& key, const nn::Tensors& inputs,
                     const parallel::Computation& computation);
  void AgreeOnSizes(Graph& graph, comm::Communicator* peers);
  void Evict(bool all_idle = false);
  void TellDevice();

  Device& device_;
  std::function<int64_t()> own_budget_;
  Account account_;
  int64_t agreed_budget_ = 0;
  int64_t plan_ = 0;
  std::list<Graph> graphs_;  // The most recently used first.
};

}  // namespace tessera::engine
