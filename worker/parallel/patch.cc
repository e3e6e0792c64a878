#include "worker/parallel/patch.h"

#include <utility>
#include <vector>

#include "worker/parallel/stage_pass.h"
#include "worker/parallel/stale_cache_pool.h"

namespace tessera::parallel {
namespace {

// Cuts the image and joins the output. How a part is computed is for the subclass.
class PatchRunner : public StageRunner {
 public:
  PatchRunner(const StagePlan& plan, Layout layout, comm::Communicator& patches)
      : layout_(std::move(layout)),
        patches_(patches),
        sit_out_(plan.sit_out),
        options_(plan.weights.options()),
        deepest_level_(plan.network.deepest_level()) {}

  Part PartOf(const Batch& batch) const override {
    const Bands bands = Cut(batch);
    const Extent band = bands.Of(rank());
    return {CutDimension(batch) == kRows ? band : band.Transposed(),
            rank() < bands.count() ? Share(batch.text_tokens(), rank(), bands.count()).count : 0};
  }

  Tensors Run(SegmentRange part, const Tensors& inputs, const Batch& batch) override {
    const NetworkShape& network = stage().shape();
    const Bands bands = Cut(batch);
    Tensors outputs;
    if (patches_.rank() < bands.count()) {
      outputs = RunPatch(part, inputs, batch, bands);
    } else {
      sit_out_(part);
      SkipPatch(part, inputs, batch);
      for (const ValueId id : network.OutputsOf(part))
        outputs.push_back(at::zeros(batch.SizesOf(network.value(id), PartOf(batch)), options_));
    }
    if (part.end < network.size() || !network.residuals.empty()) return outputs;
    return {patches_.AllGather(outputs[0], CutDimension(batch), bands.Heights(), "output")};
  }

 protected:
  static constexpr int64_t kRows = 1;
  static constexpr int64_t kColumns = 2;

  virtual Tensors RunPatch(SegmentRange part, const Tensors& inputs, const Batch& batch,
                           const Bands& bands) = 0;
  // In its place, on a rank that has no part.
  virtual void SkipPatch(SegmentRange /*part*/, const Tensors& /*inputs*/, const Batch& /*batch*/) {
  }

  const Layout& layout() const { return layout_; }
  int rank() const { return patches_.rank(); }
  int64_t CutDimension(const Batch& batch) const {
    return layout_.SplitsColumns(batch.rows[0]->step) ? kColumns : kRows;
  }

 private:
  // Columns are the bands of the transposed image.
  Bands Cut(const Batch& batch) const {
    return {CutDimension(batch) == kRows ? batch.extent : batch.extent.Transposed(), deepest_level_,
            patches_.size()};
  }

  Layout layout_;
  comm::Communicator& patches_;
  std::function<void(SegmentRange)> sit_out_;
  at::TensorOptions options_;
  int deepest_level_;
};

class BandRunner final : public PatchRunner {
 public:
  BandRunner(nn::Stage stage, const StagePlan& plan, const Layout& layout,
             BandExchange::Channels channels, Replay replay)
      : PatchRunner(plan, layout, *channels.urgent),
        stage_(std::move(stage)),
        channels_(channels),
        caches_(channels.urgent->rank(), comm::Codec(layout.wire)),
        replay_(std::move(replay)) {}

  const nn::Stage& stage() const override { return stage_; }

 protected:
  Tensors RunPatch(SegmentRange part, const Tensors& inputs, const Batch& batch,
                   const Bands& bands) override {
    const std::shared_ptr<StaleCache> cache = CacheFor(batch);
    const BandExchange::Displacement displacement = {.cache = cache.get(),
                                                     .is_warm_up = IsWarmUp(batch),
                                                     .is_self_contained = replay_ != nullptr};
    const Computation forward = [this, bands, displacement, text_tokens = batch.text_tokens(),
                                 pass = PassOf(stage_, part, batch)](const Tensors& arguments) {
      BandExchange exchange(bands, channels_, layout(), displacement, text_tokens);
      nn::Step step = {.extent = bands.Of(rank()),
                       .first_row = bands.FirstRow(rank()),
                       .text = {text_tokens, rank(), bands.count()},
                       .mode = &exchange};
      Tensors outputs = pass(arguments, step);
      exchange.Finish();
      return outputs;
    };
    const Tensors arguments = ArgumentsOf(part, inputs, batch);
    return replay_ ? replay_(KeyOf(part, inputs, batch, cache), arguments, forward)
                   : forward(arguments);
  }

  // With empty caches and graphs, so that this rank goes on choosing and evicting as the others do.
  void SkipPatch(SegmentRange part, const Tensors& inputs, const Batch& batch) override {
    if (replay_) replay_(KeyOf(part, inputs, batch, CacheFor(batch)), {}, nullptr);
  }

 private:
  bool IsWarmUp(const Batch& batch) const { return layout().IsWarmUp(batch.rows[0]->step); }

  std::shared_ptr<StaleCache> CacheFor(const Batch& batch) {
    return layout().is_displaced() ? caches_.CacheFor(batch, /*keeps_values=*/!IsWarmUp(batch))
                                   : nullptr;
  }

  GraphKey KeyOf(SegmentRange part, const Tensors& inputs, const Batch& batch,
                 std::shared_ptr<const StaleCache> cache) const {
    GraphKey key = GraphKeyOf(part, inputs, batch);
    key.variant.push_back(IsWarmUp(batch) ? 1 : 0);
    key.state = std::move(cache);
    return key;
  }

  nn::Stage stage_;
  BandExchange::Channels channels_;
  StaleCachePool caches_;
  Replay replay_;
};

class NaivePatchRunner final : public PatchRunner {
 public:
  NaivePatchRunner(nn::Stage stage, const StagePlan& plan, const Layout& layout,
                   comm::Communicator& patches, Replay replay)
      : PatchRunner(plan, layout, patches), inner_(std::move(stage), std::move(replay)) {}

  const nn::Stage& stage() const override { return inner_.stage(); }

 protected:
  Tensors RunPatch(SegmentRange part, const Tensors& inputs, const Batch& batch,
                   const Bands& bands) override {
    const Batch patch = {batch.rows, PartOf(batch).image};
    if (part.begin > 0) return inner_.Run(part, inputs, patch);
    Tensors cut = inputs;
    cut[0] = inputs[0]
                 .narrow(CutDimension(batch), bands.FirstRow(rank()), bands.Of(rank()).height)
                 .contiguous();
    return inner_.Run(part, cut, patch);
  }

 private:
  WholeImageRunner inner_;
};

}  // namespace

std::unique_ptr<StageRunner> MakeBandRunner(nn::Stage stage, const StagePlan& plan,
                                            const Layout& layout, BandExchange::Channels channels,
                                            Replay replay) {
  return std::make_unique<BandRunner>(std::move(stage), plan, layout, channels, std::move(replay));
}

std::unique_ptr<StageRunner> MakeNaivePatchRunner(nn::Stage stage, const StagePlan& plan,
                                                  const Layout& layout, comm::Communicator& patches,
                                                  Replay replay) {
  return std::make_unique<NaivePatchRunner>(std::move(stage), plan, layout, patches,
                                            std::move(replay));
}

}  // namespace tessera::parallel
