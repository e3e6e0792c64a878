#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

Tensors WholePictureRunner::Run(const Tensors& inputs, const Batch& batch) {
  // What differs between requests goes in as tensors, so one recording serves any rows.
  Tensors arguments = {batch.Join(&Row::timestep), batch.Join(&Row::memory)};
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  const Computation forward = [this, extent = batch.extent,
                               adapter = batch.adapter()](const Tensors& given) {
    nn::Step step = {.extent = extent, .adapter = adapter.get()};
    return stage_.Forward({given.begin() + 2, given.end()}, given[0], given[1], step);
  };
  if (!replay_) return forward(arguments);
  return replay_(batch.Key(inputs.size()), arguments, forward);
}

}  // namespace tessera::parallel
