#include "worker/parallel/stage_pass.h"

namespace tessera::parallel {

// The arguments are the timesteps, the context cache's buffers, and then the inputs.
StagePass PassOf(const nn::Stage& stage, SegmentRange part, const Batch& batch) {
  const nn::ContextCache context = batch.rows[0]->context.Only(part);
  // Like a graph of it, a pass that is kept serves all the adapters of a set.
  if (batch.adapter()) batch.adapter()->Reclaim();
  return [&stage, part, places = context.WithBuffers({}), buffers = std::ssize(context.buffers()),
          adapter = batch.adapter().get()](const Tensors& arguments, nn::Step& step) {
    const auto inputs = arguments.begin() + 1 + buffers;
    step.adapter = adapter != nullptr ? &adapter->Reclaimed() : nullptr;
    return stage.Forward(part, {inputs, arguments.end()}, arguments[0],
                         places.WithBuffers({arguments.begin() + 1, inputs}), step);
  };
}

Tensors ArgumentsOf(SegmentRange part, const Tensors& inputs, const Batch& batch) {
  Tensors arguments = {batch.Join(&Row::timestep)};
  std::vector<nn::ContextCache> contexts;
  contexts.reserve(batch.rows.size());
  for (const Row* row : batch.rows) contexts.push_back(row->context.Only(part));
  for (size_t buffer = 0; buffer < contexts[0].buffers().size(); ++buffer) {
    Tensors rows;
    for (const nn::ContextCache& context : contexts) rows.push_back(context.buffers().at(buffer));
    arguments.push_back(rows.size() == 1 ? rows[0] : at::cat(rows));
  }
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  return arguments;
}

GraphKey GraphKeyOf(SegmentRange part, const Tensors& inputs, const Batch& batch) {
  return {batch, {part.begin, part.end, std::ssize(inputs)}};
}

}  // namespace tessera::parallel
