#include "worker/engine/graph_cache.h"

#include <algorithm>
#include <set>

namespace tessera::engine {
namespace {

nn::Tensors CloneAll(const nn::Tensors& tensors) {
  nn::Tensors clones;
  for (const at::Tensor& tensor : tensors) {
    clones.push_back(tensor.clone(at::MemoryFormat::Contiguous));
  }
  return clones;
}

int64_t BytesOfAll(const nn::Tensors& tensors) {
  int64_t sum = 0;
  for (const at::Tensor& tensor : tensors) sum += static_cast<int64_t>(tensor.nbytes());
  return sum;
}

}  // namespace

bool GraphCache::Graph::HasShapeOf(const parallel::GraphKey& key) const {
  return rows == key.batch.size() && extent == key.batch.extent;
}

bool GraphCache::Graph::Serves(const parallel::GraphKey& key) const {
  return HasShapeOf(key) && conditioning == key.batch.rows[0]->conditioning &&
         adapter_id == key.batch.adapter_id() && state == key.state;
}

nn::Tensors GraphCache::Run(const parallel::GraphKey& key, const nn::Tensors& inputs,
                            const parallel::Computation& computation) {
  const std::shared_ptr<const void> lease = Lease(key);
  const auto known = std::ranges::find_if(graphs_, [&](const Graph& graph) {
    return graph.Serves(key) && graph.variant == key.variant;
  });
  nn::Tensors results;
  if (known == graphs_.end()) {
    Evict();
    results = Record(key, inputs, computation);
  } else {
    graphs_.splice(graphs_.begin(), graphs_, known);
    for (size_t i = 0; i < inputs.size(); ++i) known->inputs[i].copy_(inputs[i]);
    if (known->replay) known->replay();
    results = known->outputs;
  }
  graphs_.front().last_plan = plan_;
  graphs_.front().lease = lease;
  TellDevice();
  // A copy after a recording too, since that may have run on another stream's memory.
  return CloneAll(results);
}

void GraphCache::EndPlan() {
  if (graphs_.empty()) return;
  Evict();
  ++plan_;
  TellDevice();
}

void GraphCache::DropIdle() { Evict(/*all_idle=*/true); }

void GraphCache::Clear() {
  if (graphs_.empty()) return;
  device_.Uncounted([&] {
    graphs_.clear();
    TellDevice();
  });
}

std::shared_ptr<const void> GraphCache::Lease(const parallel::GraphKey& key) {
  const auto leased = std::ranges::find_if(
      graphs_, [&](const Graph& graph) { return graph.Serves(key) && !graph.lease.expired(); });
  std::shared_ptr<const void> lease =
      leased != graphs_.end() ? leased->lease.lock() : std::make_shared<bool>();
  for (parallel::Row* row : key.batch.rows) row->graph_lease = lease;
  return lease;
}

nn::Tensors GraphCache::Record(const parallel::GraphKey& key, const nn::Tensors& inputs,
                               const parallel::Computation& computation) {
  const auto alike =
      std::ranges::find_if(graphs_, [&](const Graph& graph) { return graph.HasShapeOf(key); });
  std::list<Graph> recorded = {
      {.rows = key.batch.size(),
       .extent = key.batch.extent,
       .conditioning = key.batch.rows[0]->conditioning,
       .adapter_id = key.batch.adapter_id(),
       .adapter = key.batch.adapter(),
       .state = key.state,
       .variant = key.variant,
       .pool = alike != graphs_.end() ? alike->pool : std::make_shared<Pool>(),
       .inputs = CloneAll(inputs)}};
  Graph& graph = recorded.front();
  nn::Tensors results;
  if (computation) {
    // The pool stands for this memory, in every plan that uses the graph.
    device_.Uncounted([&] {
      graph.replay =
          device_.recorder()([&] { results = computation(graph.inputs); },
                             [&graph, computation] { graph.outputs = computation(graph.inputs); },
                             graph.pool->scratch);
    });
  }
  graph.tensor_bytes.own = BytesOfAll(graph.inputs) + BytesOfAll(results);
  graph.state_bytes.own = key.state ? key.state->bytes() : 0;
  AgreeOnSizes(graph, key.peers);
  graphs_.splice(graphs_.begin(), recorded);
  return results;
}

void GraphCache::AgreeOnSizes(Graph& graph, comm::Communicator* peers) {
  at::Tensor most = at::tensor(
      {graph.tensor_bytes.own, graph.state_bytes.own, graph.pool->scratch.bytes, -own_budget_()});
  if (peers != nullptr) {
    const std::vector<int64_t> one_each(peers->size(), 1);
    most = peers->AllGather(most.unsqueeze(0).to(device_.id()), 0, one_each, "").cpu().amax(0);
  }
  const auto* values = most.const_data_ptr<int64_t>();
  graph.tensor_bytes.agreed = values[0];
  graph.state_bytes.agreed = values[1];
  graph.pool->agreed_bytes = values[2];
  agreed_budget_ = -values[3];
}

int64_t GraphCache::AgreedBytes() const {
  std::set<const void*> settled;  // The pools and states that are counted, or are some rows'.
  for (const Graph& graph : graphs_) {
    if (!graph.lease.expired()) settled.insert(graph.state.get());
  }
  int64_t sum = 0;
  for (const Graph& graph : graphs_) {
    sum += graph.tensor_bytes.agreed;
    if (settled.insert(graph.pool.get()).second) sum += graph.pool->agreed_bytes;
    if (settled.insert(graph.state.get()).second) sum += graph.state_bytes.agreed;
  }
  return sum;
}

void GraphCache::Evict(bool all_idle) {
  std::list<Graph> evicted;
  const auto evict_from_oldest = [&](const auto& is_to_go) {
    for (auto next = graphs_.end(); next != graphs_.begin();) {
      if (const auto graph = std::prev(next); is_to_go(*graph)) {
        evicted.splice(evicted.end(), graphs_, graph);
      } else {
        next = graph;
      }
    }
  };
  evict_from_oldest(
      [](const Graph& graph) { return graph.adapter_id != 0 && graph.adapter.expired(); });
  evict_from_oldest([&](const Graph& graph) {
    return graph.lease.expired() &&
           (all_idle || (graph.last_plan < plan_ - 1 && AgreedBytes() > agreed_budget_));
  });
  if (evicted.empty()) return;
  // In one move, or the device would take their memory for the requests' meanwhile.
  device_.Uncounted([&] {
    evicted.clear();
    TellDevice();
  });
}

void GraphCache::TellDevice() {
  GraphMemory memory;
  // This plan's graphs come first, so what they share with others counts as used.
  std::set<const void*> counted;
  for (const Graph& graph : graphs_) {
    const int64_t scratch = counted.insert(graph.pool.get()).second ? graph.pool->scratch.bytes : 0;
    const int64_t tensors = graph.tensor_bytes.own +
                            (counted.insert(graph.state.get()).second ? graph.state_bytes.own : 0);
    memory.all_bytes += scratch + tensors;
    if (graph.last_plan == plan_) {
      memory.used_scratch_bytes += scratch;
    } else {
      memory.idle_tensor_bytes += tensors;
    }
  }
  account_ ? account_(memory) : device_.SetGraphMemory(memory);
}

}  // namespace tessera::engine
