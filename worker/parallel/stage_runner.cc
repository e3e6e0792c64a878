#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

Tensors WholePictureRunner::Run(const Tensors& inputs, const Batch& batch) {
  if (batch.rows[0]->history) return Continue(inputs, batch);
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

// Never replayed, since it changes the rows' histories.
Tensors WholePictureRunner::Continue(const Tensors& inputs, const Batch& batch) {
  std::vector<nn::History*> histories;
  for (Row* row : batch.rows) histories.push_back(&row->history.value());
  nn::Step step = {
      .extent = batch.extent, .adapter = batch.adapter().get(), .histories = histories};
  Tensors outputs =
      stage_.Forward(inputs, batch.Join(&Row::timestep), batch.Join(&Row::memory), step);
  for (nn::History* history : histories) history->length += batch.extent.height;
  return outputs;
}

}  // namespace tessera::parallel
