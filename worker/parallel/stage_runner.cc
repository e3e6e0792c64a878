#include "worker/parallel/stage_runner.h"

#include <algorithm>

namespace tessera::parallel {

Tensors WholeImageRunner::Run(const Tensors& inputs, const Batch& batch) {
  if (batch.rows[0]->history) return Continue(inputs, batch);
  const bool reuses = batch.rows[0]->ReusesDeepAt(batch.rows[0]->step);
  const bool keeps = !reuses && std::ranges::any_of(batch.rows, [](const Row* row) {
    return row->cache_interval > 1;
  });
  // What differs between requests goes in as tensors, so one recording serves any rows. The deep
  // value follows the other inputs or outputs.
  Tensors arguments = {batch.Join(&Row::timestep), batch.Join(&Row::memory)};
  arguments.insert(arguments.end(), inputs.begin(), inputs.end());
  if (reuses) arguments.push_back(batch.Join(&Row::deep));
  const Computation forward = [this, reuses, keeps, extent = batch.extent,
                               adapter = batch.adapter().get()](const Tensors& given) {
    nn::Step step = {.extent = extent, .adapter = adapter, .keeps_deep = keeps};
    if (reuses) step.deep = given.back();
    Tensors outputs = stage_.Forward({given.begin() + 2, given.end() - (reuses ? 1 : 0)}, given[0],
                                     given[1], step);
    if (keeps) outputs.push_back(step.deep);
    return outputs;
  };
  const GraphKey key = {batch, {std::ssize(inputs), reuses ? 1 : 0, keeps ? 1 : 0}};
  Tensors outputs = replay_ ? replay_(key, arguments, forward) : forward(arguments);
  if (!keeps) return outputs;
  for (int64_t i = 0; i < batch.size(); ++i) {
    // A copy, so that a row that waits does not keep its whole batch's alive.
    if (batch.rows[i]->cache_interval > 1)
      batch.rows[i]->deep = outputs.back().narrow(0, i, 1).clone();
  }
  outputs.pop_back();
  return outputs;
}

// Never replayed, since it changes the rows' histories.
Tensors WholeImageRunner::Continue(const Tensors& inputs, const Batch& batch) {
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
