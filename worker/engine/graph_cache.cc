#include "worker/engine/graph_cache.h"

#include <algorithm>

namespace tessera::engine {
namespace {

nn::Tensors CloneAll(const nn::Tensors& tensors) {
  nn::Tensors clones;
  for (const at::Tensor& tensor : tensors) {
    clones.push_back(tensor.clone(at::MemoryFormat::Contiguous));
  }
  return clones;
}

}  // namespace

nn::Tensors GraphCache::Run(const std::vector<int64_t>& key, const nn::Tensors& inputs,
                            const parallel::Computation& computation) {
  const auto known = std::find_if(graphs_.begin(), graphs_.end(),
                                  [&](const Graph& graph) { return graph.key == key; });
  if (known != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, known);
    for (size_t i = 0; i < inputs.size(); ++i) known->inputs[i].copy_(inputs[i]);
    known->replay();
    return CloneAll(known->outputs);
  }

  std::list<Graph> recorded = {{.key = key, .inputs = CloneAll(inputs)}};
  Graph& graph = recorded.front();
  nn::Tensors results;
  graph.replay = record_([&] { results = computation(graph.inputs); },
                         [&graph, computation] { graph.outputs = computation(graph.inputs); });
  graphs_.splice(graphs_.begin(), recorded);
  // Only now: LibTorch cannot capture into a memory pool whose last graph is gone.
  if (graphs_.size() > capacity_) graphs_.pop_back();
  // A copy, since the recorder may have run the computation on another stream's memory.
  return CloneAll(results);
}

}  // namespace tessera::engine
