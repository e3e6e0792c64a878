#include "worker/parallel/pipeline.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

namespace tessera::parallel {
namespace {

// The other ranks receive, batch and replay by the declared shapes, and would go wrong in silence.
void CheckShapes(const nn::Conditioning& conditioning, const ConditioningShapes& declared,
                 const at::TensorOptions& options) {
  TORCH_CHECK(conditioning.size() == declared.size(), "a row has ", conditioning.size(),
              " conditioning tensors, and declares ", declared.size());
  for (const auto& [name, shape] : declared) {
    const auto given = conditioning.find(name);
    TORCH_CHECK(given != conditioning.end() &&
                    given->second.sizes().slice(1) == at::IntArrayRef(shape.sizes) &&
                    given->second.scalar_type() ==
                        (shape.is_fp32 ? at::kFloat : options.dtype().toScalarType()),
                "the conditioning tensor ", name, " is not as it was declared");
  }
}

}  // namespace

Pipeline::Pipeline(const NetworkShape& network, const std::vector<SegmentRange>& ranges,
                   CachingRunner& runner, Controls& controls, Channels channels,
                   const Options& options)
    : stage_(options.stage),
      last_stage_(static_cast<int>(ranges.size()) - 1),
      runner_(runner),
      controls_(controls),
      channels_(std::move(channels)),
      options_(options.activations),
      codec_(options.wire),
      timeline_(options.timeline),
      output_channels_(network.output().channels) {
  for (size_t i = 0; i < network.residual_sites.size(); ++i) {
    int holder = 0;
    while (!ranges.at(holder).Holds(network.residual_sites[i].segment)) ++holder;
    if (!is_first() && holder != stage_) continue;
    additions_.push_back(
        {i, is_first() ? holder : 0, network.value(network.ValueAt(network.residual_sites[i]))});
  }
  for (int reader = 1; reader <= last_stage_; ++reader) {
    const std::vector<ValueId> inputs = network.InputsOf(ranges[reader]);
    for (size_t input = 0; input < inputs.size(); ++input) {
      const ValueId value = inputs[input];
      int maker = 0;
      while (!network.Makes(ranges.at(maker), value)) ++maker;
      if (reader == stage_) incoming_.push_back({input, maker, network.value(value)});
      if (maker != stage_) continue;
      const std::vector<ValueId> outputs = network.OutputsOf(ranges[stage_]);
      const size_t output = std::find(outputs.begin(), outputs.end(), value) - outputs.begin();
      outgoing_.push_back({output, reader, network.value(value)});
    }
  }
}

void Pipeline::Admit(Row& row, const std::function<nn::Conditioning()>& encode) {
  nn::Conditioning conditioning;
  if (is_first()) {
    conditioning = encode();
    CheckShapes(conditioning, row.conditioning, options_);
    for (int stage = 1; stage <= last_stage_; ++stage) {
      comm::Transfers sends;
      for (const auto& [name, tensor] : conditioning) sends.push_back({stage, tensor, "text"});
      Send(sends);
    }
  } else {
    comm::Transfers receives;
    for (const auto& [name, shape] : row.conditioning)
      receives.push_back({0, conditioning[name] = nn::NewRowTensor(shape, options_)});
    Receive(receives);
  }
  row.context = runner_.stage().Precompute(conditioning, row.adapter.get());
  if (is_first()) controls_.Admit(row, conditioning);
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
  const Tensors additions = ShareAdditions(piece);
  Tensors handover = runner_.NewHandover(piece, options_);
  Tensors inputs =
      is_first() ? Tensors{piece.Join(&Row::input)} : ReceiveValues(incoming_, piece, handover);
  inputs.insert(inputs.end(), additions.begin(), additions.end());
  Tensors outputs;
  {
    const comm::Span span(timeline_, kComputeSpan);
    outputs = runner_.Run(inputs, piece, handover);
  }
  if (is_last()) {
    if (is_first()) return [output = outputs[0]] { return output; };
    std::vector<comm::Pending> send;
    send.push_back(NextBack().Exchange({{0, outputs[0], "output"}}, {}));
    Track(std::move(send));
    return nullptr;
  }

  comm::Transfers transfers;
  for (const Crossing& crossing : outgoing_) {
    transfers.push_back({crossing.stage, codec_.Encode(outputs[crossing.index]), "activations"});
  }
  for (const at::Tensor& tensor : handover) transfers.push_back({stage_ + 1, tensor, "step_cache"});
  Send(transfers);
  if (!is_first()) return nullptr;

  // Started now and waited for later, so that the last stage never waits to be rid of it.
  const at::Tensor output = at::empty(
      {piece.size(), piece.extent.height, piece.extent.width, output_channels_}, options_);
  const auto arrival = std::make_shared<comm::Pending>(NextBack().Exchange({}, {{1, output}}));
  return [arrival, output] {
    arrival->Wait();
    return at::Tensor(output);
  };
}

Tensors Pipeline::ShareAdditions(const Batch& piece) {
  if (!Controls::AreNeeded(piece)) return {};
  if (!is_first()) return ReceiveValues(additions_, piece);
  const comm::Span span(timeline_, kComputeSpan);
  const Tensors all = controls_.Run(piece);
  Tensors own;
  comm::Transfers transfers;
  for (const Crossing& crossing : additions_) {
    if (crossing.stage == stage_) {
      own.push_back(all[crossing.index]);
    } else {
      transfers.push_back({crossing.stage, codec_.Encode(all[crossing.index]), "control"});
    }
  }
  Send(transfers);
  return own;
}

Tensors Pipeline::ReceiveValues(const std::vector<Crossing>& crossings, const Batch& piece,
                                const Tensors& handover) {
  std::vector<std::vector<int64_t>> shapes;
  comm::Transfers transfers;
  for (const Crossing& crossing : crossings) {
    shapes.push_back(piece.SizesOf(crossing.value, runner_.PartOf(piece)));
    transfers.push_back({crossing.stage, codec_.Buffer(shapes.back(), options_)});
  }
  for (const at::Tensor& tensor : handover) transfers.push_back({stage_ - 1, tensor});
  Receive(transfers);
  Tensors inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back(
        codec_.Decode(transfers[i].tensor, shapes[i], options_.dtype().toScalarType()));
  }
  return inputs;
}

at::Tensor Pipeline::PassToLastStage(const at::Tensor& latents, at::IntArrayRef shape) {
  if (is_first() && is_last()) return latents;
  if (is_first()) Send({{last_stage_, latents, "latents"}});
  if (!is_last()) return {};
  at::Tensor received = at::empty(shape, options_.dtype(at::kFloat));
  Receive({{0, received}});
  return received;
}

std::vector<comm::Pending> Pipeline::StartWithStages(const comm::Transfers& transfers) {
  std::map<int, comm::Transfers> by_stage;
  for (const auto& [stage, tensor, layer] : transfers) {
    by_stage[stage].push_back({stage > stage_ ? 1 : 0, tensor, layer});
  }
  std::vector<comm::Pending> started;
  for (const auto& [stage, own] : by_stage) {
    comm::Communicator& pair = *channels_.pairs[stage];
    started.push_back(stage > stage_ ? pair.Exchange(own, {}) : pair.Exchange({}, own));
  }
  return started;
}

void Pipeline::Receive(const comm::Transfers& transfers) {
  for (comm::Pending& arrival : StartWithStages(transfers)) arrival.Wait();
}

void Pipeline::Track(std::vector<comm::Pending> sends) {
  sends_.push_back(std::move(sends));
  // One send for each stage may be under way while this one computes; their tensors stay alive.
  if (std::ssize(sends_) > last_stage_ + 1) {
    for (comm::Pending& send : sends_.front()) send.Wait();
    sends_.pop_front();
  }
}

}  // namespace tessera::parallel
