#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "worker/comm/codec.h"
#include "worker/comm/communicator.h"
#include "worker/parallel/caching_runner.h"
#include "worker/parallel/controls.h"
#include "worker/parallel/denoiser.h"

namespace tessera::parallel {

// `pipeline=P`: this rank runs one range of the network's segments. Each value goes from the stage
// that makes it straight to those that read it, and the output goes back to the first stage. With
// one stage, nothing travels.
class Pipeline final : public Denoiser {
 public:
  // NCCL runs a communicator's transfers in order. So each pair of stages has its own, or a skip
  // that waits for a late stage would hold up the next stage's input; and so do the outputs.
  struct Channels {
    std::vector<comm::Communicator*> pairs;  // See Links::JoinPairs.
    std::vector<comm::Communicator*> back;   // See Links::JoinEnds. The outputs take turns.
  };
  // NCCL also starts all of a rank's transfers in order. So a receive that queues behind an earlier
  // output holds up the next input, and n channels back let n + 1 pieces into the later stages.
  static int BackChannels(int stages) { return std::max(1, stages - 2); }

  struct Options {
    int stage = 0;
    at::TensorOptions activations;
    Wire wire = Wire::kNone;             // For the values between stages, but not the output.
    comm::Timeline* timeline = nullptr;  // Gets a span, kComputeSpan, for each run of the stage.
  };
  static constexpr const char* kComputeSpan = "compute";

  // `channels` are unused for one stage.
  Pipeline(const NetworkShape& network, const std::vector<SegmentRange>& ranges,
           CachingRunner& runner, Controls& controls, Channels channels, const Options& options);

  void Admit(Row& row, const std::function<nn::Conditioning()>& encode) override;
  Prediction Start(const Batch& batch, int pieces) override;

  // Hands finished latents, fp32, from the first stage to the last, where it returns them.
  at::Tensor PassToLastStage(const at::Tensor& latents, at::IntArrayRef shape);

  bool is_first() const { return stage_ == 0; }
  bool is_last() const { return stage_ == last_stage_; }

 private:
  // A value that crosses this stage's border: its place among the stage's inputs or outputs, and
  // the stage at the other end.
  struct Crossing {
    size_t index;
    int stage;
    ValueShape value;
  };

  Prediction StartPiece(const Batch& piece);
  // What is to be added at this stage's residual sites. The first stage sends the others theirs.
  Tensors ShareAdditions(const Batch& piece);
  // With them, from the stage before, the `handover`: see CachingRunner.
  Tensors ReceiveValues(const std::vector<Crossing>& crossings, const Batch& piece,
                        const Tensors& handover = {});
  // Their peers are stages: later ones to send to, earlier ones to receive from.
  std::vector<comm::Pending> StartWithStages(const comm::Transfers& transfers);
  void Receive(const comm::Transfers& transfers);
  void Send(const comm::Transfers& transfers) { Track(StartWithStages(transfers)); }
  comm::Communicator& NextBack() { return *channels_.back[outputs_++ % channels_.back.size()]; }
  void Track(std::vector<comm::Pending> sends);

  int stage_;
  int last_stage_;
  CachingRunner& runner_;
  Controls& controls_;
  Channels channels_;
  size_t outputs_ = 0;  // That have been sent back.
  at::TensorOptions options_;
  comm::Codec codec_;
  comm::Timeline* timeline_;
  int64_t output_channels_;
  std::vector<Crossing> incoming_;
  std::vector<Crossing> outgoing_;
  std::vector<Crossing> additions_;  // The first stage has one for every site.
  std::deque<std::vector<comm::Pending>> sends_;
};

}  // namespace tessera::parallel
