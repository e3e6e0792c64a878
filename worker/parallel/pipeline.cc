#include "worker/parallel/pipeline.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace tessera::parallel {

Pipeline::Pipeline(const nn::Network& network, const std::vector<nn::SegmentRange>& ranges,
                   int stage, StageRunner& runner, Links links, const at::TensorOptions& options)
    : stage_(stage),
      last_stage_(static_cast<int>(ranges.size()) - 1),
      runner_(runner),
      links_(links),
      options_(options),
      context_shape_({1, network.context_tokens, network.context_channels}),
      vector_size_(network.vector_size),
      output_channels_(network.output().channels) {
  for (int reader = 1; reader <= last_stage_; ++reader) {
    const std::vector<nn::ValueId> inputs = nn::InputsOf(network, ranges[reader]);
    for (size_t input = 0; input < inputs.size(); ++input) {
      const nn::ValueId value = inputs[input];
      int maker = 0;
      while (!ranges.at(maker).Makes(value)) ++maker;
      if (reader == stage) incoming_.push_back({input, maker, network.value(value)});
      if (maker != stage) continue;
      const std::vector<nn::ValueId> outputs = nn::OutputsOf(network, ranges[stage]);
      const size_t output = std::find(outputs.begin(), outputs.end(), value) - outputs.begin();
      outgoing_.push_back({output, reader, network.value(value)});
    }
  }
}

void Pipeline::Admit(Row& row, const std::function<nn::Conditioning()>& encode) {
  nn::Conditioning conditioning;
  if (is_first()) {
    conditioning = encode();
    for (int stage = 1; stage <= last_stage_; ++stage) {
      Send(*links_.forward, {{stage, conditioning.context}, {stage, conditioning.vector}});
    }
  } else {
    conditioning = {at::empty(context_shape_, options_),
                    at::empty({1, vector_size_}, options_.dtype(at::kFloat))};
    links_.forward->Exchange({}, {{0, conditioning.context}, {0, conditioning.vector}}).Wait();
  }
  row.memory = runner_.stage().Remember(conditioning);
}

Prediction Pipeline::Start(const Batch& batch, int pieces) {
  const int64_t count = std::min<int64_t>(pieces, batch.size());
  std::vector<Prediction> predictions;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = batch.size() * i / count;
    const int64_t end = batch.size() * (i + 1) / count;
    predictions.push_back(StartPiece({batch.rows.subspan(begin, end - begin), batch.extent}));
  }
  if (count == 1) return predictions[0];
  return [predictions] {
    Tensors outputs;
    for (const Prediction& prediction : predictions) outputs.push_back(prediction());
    return at::cat(outputs);
  };
}

Prediction Pipeline::StartPiece(const Batch& piece) {
  const Tensors outputs =
      runner_.Run(is_first() ? Tensors{piece.Join(&Row::input)} : ReceiveInputs(piece), piece);
  if (is_last()) {
    if (is_first()) return [output = outputs[0]] { return output; };
    Send(*links_.back, {{0, outputs[0]}});
    return nullptr;
  }

  comm::Transfers transfers;
  for (const Crossing& crossing : outgoing_) {
    transfers.push_back({crossing.stage, outputs[crossing.index]});
  }
  Send(*links_.forward, std::move(transfers));
  if (!is_first()) return nullptr;

  // Started now and waited for later, so that the last stage never waits to be rid of it.
  const at::Tensor output = at::empty(
      {piece.size(), piece.extent.height, piece.extent.width, output_channels_}, options_);
  const auto arrival =
      std::make_shared<comm::Pending>(links_.back->Exchange({}, {{last_stage_, output}}));
  return [arrival, output] {
    arrival->Wait();
    return at::Tensor(output);
  };
}

Tensors Pipeline::ReceiveInputs(const Batch& piece) {
  Tensors inputs;
  comm::Transfers transfers;
  for (const Crossing& crossing : incoming_) {
    const nn::Extent extent = runner_.PartOf(piece.extent).AtLevel(crossing.value.level);
    inputs.push_back(
        at::empty({piece.size(), extent.height, extent.width, crossing.value.channels}, options_));
    transfers.push_back({crossing.stage, inputs.back()});
  }
  links_.forward->Exchange({}, std::move(transfers)).Wait();
  return inputs;
}

at::Tensor Pipeline::PassToLastStage(const at::Tensor& latents, at::IntArrayRef shape) {
  if (is_first() && is_last()) return latents;
  if (is_first()) Send(*links_.forward, {{last_stage_, latents}});
  if (!is_last()) return {};
  at::Tensor received = at::empty(shape, options_.dtype(at::kFloat));
  links_.forward->Exchange({}, {{0, received}}).Wait();
  return received;
}

void Pipeline::Send(comm::Communicator& link, comm::Transfers transfers) {
  sends_.push_back(link.Exchange(std::move(transfers), {}));
  // One send for each stage may be under way while this one computes; their tensors stay alive.
  if (std::ssize(sends_) > last_stage_ + 1) {
    sends_.front().Wait();
    sends_.pop_front();
  }
}

}  // namespace tessera::parallel
