#include "worker/parallel/split_denoiser.h"

#include <atomic>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_format.h>

#include "common/topology/partition.h"
#include "worker/kernels/choice.h"
#include "worker/parallel/cfg_split.h"
#include "worker/parallel/patch.h"
#include "worker/parallel/patch_layers.h"
#include "worker/parallel/profile.h"
#include "worker/parallel/sequence_layers.h"
#include "worker/parallel/tensor_layers.h"

namespace tessera::parallel {
namespace {

// One rank measures for all, since they must agree on the cuts.
std::vector<int64_t> AgreedProfile(const nn::Network& network, const nn::Weights& weights,
                                   Extent extent, Links& links) {
  comm::Communicator& group = *links.Join(
      {kCfgAxis, kPipelineAxis, kPatchAxis, kSequenceAxis, kTensorAxis}, "pipeline", "profile");
  std::vector<int64_t> lengths(group.size());
  lengths[0] = network.size();
  const std::vector<int64_t> own =
      group.rank() == 0 ? ProfileSegments(network, weights, extent) : std::vector<int64_t>();
  const at::Tensor times =
      group.AllGather(at::tensor(own).to(weights.options().device()), 0, lengths, "profile").cpu();
  group.TakeTraffic();  // It belongs to no step.
  return {times.data_ptr<int64_t>(), times.data_ptr<int64_t>() + times.numel()};
}

comm::Communicator* JoinSlices(Links& links) {
  comm::Communicator* slices = links.Join({kTensorAxis}, "tensor");
  if (slices != nullptr) slices->ConnectSums();
  return slices;
}

comm::Communicator* JoinBands(Links& links, const Mesh& mesh, const std::string& purpose) {
  const Axis& axis = mesh.sequence > 1 ? kSequenceAxis : kPatchAxis;
  return links.Join({axis}, axis.name, purpose);
}

comm::Communicator* JoinShards(Links& links) {
  return links.Join({kCfgAxis, kPatchAxis, kSequenceAxis}, kShardMode);
}

Pipeline::Channels JoinPipeline(Links& links, const Mesh& mesh) {
  return {links.JoinPairs(kPipelineAxis, "pipeline"),
          links.JoinEnds(kPipelineAxis, "pipeline", Pipeline::BackChannels(mesh.pipeline))};
}

// Only the first stage gets predictions.
comm::Communicator* JoinBranches(Links& links) {
  return links.place().pipeline == 0 ? links.Join({kCfgAxis}, "cfg") : nullptr;
}

// Bands send each other their convolutions' inputs, which are in fp8 only on some cards.
void RequireLikeConvolutions(comm::Communicator& bands, at::Device device) {
  const bool cannot = !kernels::OpsFor(device).Uses(kernels::Form::kHopperConv);
  const at::Tensor who_cannot =
      bands.AllGather(at::full({1}, cannot, at::dtype(at::kInt).device(device)), 0,
                      std::vector<int64_t>(bands.size(), 1), "");
  bands.TakeTraffic();  // It belongs to no step.
  if (cannot || !who_cannot.any().item<bool>()) return;
  throw std::invalid_argument(
      "--quantize fp8 with --parallel patch or sequence: some of these GPUs convolve in fp8 and "
      "others cannot; use GPUs of one kind, or another layout");
}

// Sets the graphs of a process's networks apart.
std::atomic<int64_t> runners_made = 0;

// Makes the runners of a rank's networks, which share their links and their recordings.
class RunnerFactory {
 public:
  RunnerFactory(Links& links, const SplitDenoiser::Options& options)
      : layout_(options.layout),
        slices_(JoinSlices(links)),
        bands_({JoinBands(links, layout_.mesh, "urgent"), JoinBackground(links, layout_)}),
        graph_peers_(JoinGraphPeers(links, layout_)) {
    if (options.fp8_products && !options.has_joined && bands_.urgent != nullptr &&
        !options.tensor_options.device().is_meta())
      RequireLikeConvolutions(*bands_.urgent, options.tensor_options.device());
    if (layout_.shard_weights) return;
    if (graph_peers_ == nullptr) {
      replay_ = options.replay;
    } else if (options.replay_transfers) {
      replay_ = links.CountingTraffic(options.replay);
    }
  }

  std::unique_ptr<StageRunner> Make(const StagePlan& plan) {
    Replay replay;
    if (replay_) {
      replay = [shared = replay_, runner = ++runners_made, peers = graph_peers_](
                   GraphKey key, const auto&... rest) {
        key.variant.push_back(runner);
        key.peers = peers;
        return shared(key, rest...);
      };
    }
    if (bands_.urgent == nullptr) return std::make_unique<WholeImageRunner>(Build(plan), replay);
    return layout_.is_naive()
               ? MakeNaivePatchRunner(Build(plan), plan, layout_, *bands_.urgent, replay)
               : MakeBandRunner(Build(plan), plan, layout_, bands_, replay);
  }

  CachingRunner::Peers peers() const { return {bands_.urgent, slices_}; }

 private:
  // Each mode's factory wraps the one before. `tensor` is the outermost, so that the others see
  // only this rank's channels.
  nn::Stage Build(const StagePlan& plan) const {
    std::unique_ptr<nn::LayerFactory> factory = std::make_unique<nn::LayerFactory>();
    std::vector<std::unique_ptr<nn::LayerFactory>> wrapped;
    const auto wrap = [&] { return wrapped.emplace_back(std::move(factory)).get(); };
    if (layout_.mesh.sequence > 1) {
      factory = std::make_unique<SequenceLayerFactory>(wrap());
    } else if (layout_.bands_exchange()) {
      factory = std::make_unique<PatchLayerFactory>(wrap());
    }
    if (slices_ != nullptr)
      factory = std::make_unique<TensorLayerFactory>(wrap(), *slices_, layout_.tensor_scope);
    return {plan.network, plan.range, *factory, plan.weights};
  }

  const Layout& layout_;
  comm::Communicator* slices_;
  BandExchange::Channels bands_;
  comm::Communicator* graph_peers_;
  Replay replay_;
};

}  // namespace

comm::Communicator* JoinGraphPeers(Links& links, const Layout& layout) {
  // Sharded weights are never replayed: a rank that sits out gathers them outside any graph, and
  // NCCL wants a transfer recorded by all its ranks or by none.
  if (layout.shard_weights) return nullptr;
  if (!layout.bands_exchange()) return JoinSlices(links);
  if (layout.mesh.tensor == 1) return JoinBands(links, layout.mesh, "urgent");
  // Each rank has transfers along both axes, so all of them must keep the same graphs.
  return links.Join({kPatchAxis, kSequenceAxis, kTensorAxis}, "tensor", "graphs");
}

comm::Communicator* JoinBackground(Links& links, const Layout& layout) {
  return layout.is_displaced() ? JoinBands(links, layout.mesh, "background") : nullptr;
}

void JoinDenoisers(Links& links, const Layout& layout, bool fp8_products, at::Device device) {
  if (layout.shard_weights) JoinShards(links);
  JoinSlices(links);
  comm::Communicator* const bands = JoinBands(links, layout.mesh, "urgent");
  JoinBackground(links, layout);
  JoinGraphPeers(links, layout);
  if (fp8_products && bands != nullptr) RequireLikeConvolutions(*bands, device);
  JoinPipeline(links, layout.mesh);
  JoinBranches(links);
}

SplitDenoiser::SplitDenoiser(const nn::Network& network,
                             const std::shared_ptr<const weights::Checkpoint>& checkpoint,
                             Links& links, const Options& options) {
  const Layout& layout = options.layout;
  const Coordinates& place = links.place();
  if (const absl::Status status = layout.CheckNetwork(network); !status.ok())
    throw std::invalid_argument(std::string(status.message()));
  const auto ranges = ChooseStages(network, layout.partition, layout.mesh.pipeline, [&] {
    return AgreedProfile(network, nn::Weights(checkpoint, options.tensor_options).Apart(),
                         options.typical_extent, links);
  });
  if (!ranges.ok()) throw std::invalid_argument(std::string(ranges.status().message()));

  range_ = ranges->at(place.pipeline);
  StagePlan plan = {network, range_, {checkpoint, options.tensor_options}};
  if (options.fp8_products) plan.weights = plan.weights.WithFp8Products();
  if (options.merges_adapters) plan.weights = plan.weights.WithSpareCopies();
  if (layout.shard_weights) {
    shards_ = std::make_unique<WeightShards>(*JoinShards(links));
    plan.network = shards_->Wrap(network);
    plan.sit_out = [this](SegmentRange part) {
      shards_->SitOut(part.begin - range_.begin, part.end - part.begin);
    };
  }
  RunnerFactory runners(links, options);
  // The other CFG branch may need the weights of segments that this one skips.
  std::function<void(SegmentRange)> skipped = plan.sit_out;
  if (shards_ && layout.mesh.cfg == 1) skipped = [this](SegmentRange) { shards_->SkipAhead(); };
  runner_ = std::make_unique<CachingRunner>(runners.Make(plan), runners.peers(), skipped);
  for (const auto& [name, control, control_checkpoint] : options.controls) {
    if (place.pipeline > 0) break;
    const StagePlan whole = {
        *control, control->all(), {control_checkpoint, options.tensor_options}};
    controls_.Add(name, runners.Make(whole), control->input.channels);
    weight_bytes_ += whole.weights.bytes_read();
  }

  pipeline_ = std::make_unique<Pipeline>(
      network, *ranges, *runner_, controls_, JoinPipeline(links, layout.mesh),
      Pipeline::Options{place.pipeline, options.tensor_options, layout.wire, options.timeline});

  if (layout.mesh.cfg > 1) {
    cfg_split_ = std::make_unique<CfgSplit>(
        *pipeline_, place.cfg, JoinBranches(links),
        at::empty({0, 1, 1, network.output().channels}, options.tensor_options),
        std::bind_front(plan.sit_out, range_), network.build_embedder != nullptr);
  }

  const int64_t elsewhere = shards_ ? shards_->parameters_saved() : 0;
  const int64_t parameters = plan.weights.parameters_read() - elsewhere;
  weight_bytes_ += plan.weights.bytes_read() -
                   elsewhere * static_cast<int64_t>(options.tensor_options.dtype().itemsize());
  const int64_t beside = pipeline_->is_first() ? network.first_stage_parameters : 0;
  summary_ = absl::StrFormat(
      "%s to %s (%.1f M parameters)", network.segments[plan.range.begin].name,
      network.segments[plan.range.end - 1].name, static_cast<double>(parameters + beside) / 1e6);
}

}  // namespace tessera::parallel
