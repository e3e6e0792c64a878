#include "worker/parallel/stage_runner.h"

#include "worker/parallel/stage_pass.h"

namespace tessera::parallel {

Tensors WholeImageRunner::Run(SegmentRange part, const Tensors& inputs, const Batch& batch) {
  std::vector<nn::History*> histories;
  for (Row* row : batch.rows) {
    if (row->history) histories.push_back(&*row->history);
  }
  const Computation forward = [pass = PassOf(stage_, part, batch), extent = batch.extent,
                               text_tokens = batch.text_tokens(),
                               histories](const Tensors& arguments) {
    nn::Step step = {.extent = extent, .text = {text_tokens, 0, 1}, .histories = histories};
    return pass(arguments, step);
  };
  // A pass that changes the rows' histories is no function of tensors.
  if (replay_ && histories.empty())
    return replay_(GraphKeyOf(part, inputs, batch), ArgumentsOf(part, inputs, batch), forward);
  Tensors outputs = forward(ArgumentsOf(part, inputs, batch));
  for (nn::History* history : histories) history->length += batch.extent.height;
  return outputs;
}

}  // namespace tessera::parallel
