#include "worker/parallel/patch.h"

#include <utility>
#include <vector>

#include "worker/parallel/patch_layers.h"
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
        deepest_level_(plan.network.deepest_level()),
        ends_network_(plan.range.end == plan.network.output_id() && plan.network.taps.empty()) {
    for (const ValueId id : plan.network.OutputsOf(plan.range)) {
      outputs_.push_back(plan.network.value(id));
    }
  }

  Extent PartOf(const Batch& batch) const override {
    const Extent band = Cut(batch).Of(patches_.rank());
    return CutDimension(batch) == kRows ? band : band.Transposed();
  }

  Tensors Run(const Tensors& inputs, const Batch& batch) override {
    const Bands bands = Cut(batch);
    Tensors outputs;
    if (patches_.rank() < bands.count()) {
      outputs = RunPart(inputs, batch, bands);
    } else {
      sit_out_();
      SkipPart(inputs, batch);
      for (const auto [channels, level, time_level] : outputs_) {
        const Extent none = PartOf(batch).AtLevel(level);
        outputs.push_back(at::empty({batch.size(), none.height, none.width, channels}, options_));
      }
    }
    if (!ends_network_) return outputs;
    return {patches_.AllGather(outputs[0], CutDimension(batch), bands.Heights(), "output")};
  }

 protected:
  static constexpr int64_t kRows = 1;
  static constexpr int64_t kColumns = 2;

  virtual Tensors RunPart(const Tensors& inputs, const Batch& batch, const Bands& bands) = 0;
  // In its place, on a rank that has no part.
  virtual void SkipPart(const Tensors& /*inputs*/, const Batch& /*batch*/) {}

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
  std::function<void()> sit_out_;
  at::TensorOptions options_;
  int deepest_level_;
  bool ends_network_;
  std::vector<ValueShape> outputs_;
};

class BandRunner final : public PatchRunner {
 public:
  BandRunner(const StagePlan& plan, const Layout& layout, BandExchange::Channels channels,
             Replay replay)
      : PatchRunner(plan, layout, *channels.urgent),
        stage_(plan.Build(PatchLayerFactory())),
        channels_(channels),
        caches_(channels.urgent->rank(), comm::Codec(layout.wire)),
        replay_(std::move(replay)) {}

  nn::Stage& stage() override { return stage_; }

 protected:
  Tensors RunPart(const Tensors& inputs, const Batch& batch, const Bands& bands) override {
    const std::shared_ptr<StaleCache> cache = CacheFor(batch);
    const BandExchange::Displacement displacement = {.cache = cache.get(),
                                                     .is_warm_up = IsWarmUp(batch),
                                                     .is_self_contained = replay_ != nullptr};
    const Computation forward = [this, bands, displacement,
                                 adapter = batch.adapter().get()](const Tensors& given) {
      BandExchange exchange(bands, channels_, layout(), displacement);
      nn::Step step = {.extent = bands.Of(rank()),
                       .first_row = bands.FirstRow(rank()),
                       .mode = &exchange,
                       .adapter = adapter};
      Tensors outputs = stage_.Forward({given.begin() + 2, given.end()}, given[0], given[1], step);
      exchange.Finish();
      return outputs;
    };
    Tensors arguments = {batch.Join(&Row::timestep), batch.Join(&Row::memory)};
    arguments.insert(arguments.end(), inputs.begin(), inputs.end());
    return replay_ ? replay_(KeyOf(inputs, batch, cache), arguments, forward) : forward(arguments);
  }

  // With empty caches and graphs, so that this rank goes on choosing and evicting as the others do.
  void SkipPart(const Tensors& inputs, const Batch& batch) override {
    if (replay_) replay_(KeyOf(inputs, batch, CacheFor(batch)), {}, nullptr);
  }

 private:
  bool IsWarmUp(const Batch& batch) const { return layout().IsWarmUp(batch.rows[0]->step); }

  std::shared_ptr<StaleCache> CacheFor(const Batch& batch) {
    return layout().is_displaced() ? caches_.CacheFor(batch, /*keeps_values=*/!IsWarmUp(batch))
                                   : nullptr;
  }

  GraphKey KeyOf(const Tensors& inputs, const Batch& batch,
                 std::shared_ptr<const StaleCache> cache) const {
    return {batch, {std::ssize(inputs), IsWarmUp(batch) ? 1 : 0}, std::move(cache)};
  }

  nn::Stage stage_;
  BandExchange::Channels channels_;
  StaleCachePool caches_;
  Replay replay_;
};

class NaivePatchRunner final : public PatchRunner {
 public:
  NaivePatchRunner(const StagePlan& plan, const Layout& layout, comm::Communicator& patches,
                   Replay replay)
      : PatchRunner(plan, layout, patches),
        inner_(plan.Build(nn::LayerFactory()), std::move(replay)),
        starts_network_(plan.range.begin == 0) {}

  nn::Stage& stage() override { return inner_.stage(); }

 protected:
  Tensors RunPart(const Tensors& inputs, const Batch& batch, const Bands& bands) override {
    const Batch part = {batch.rows, PartOf(batch)};
    if (!starts_network_) return inner_.Run(inputs, part);
    Tensors cut = inputs;
    cut[0] = inputs[0]
                 .narrow(CutDimension(batch), bands.FirstRow(rank()), bands.Of(rank()).height)
                 .contiguous();
    return inner_.Run(cut, part);
  }

 private:
  WholeImageRunner inner_;
  bool starts_network_;
};

}  // namespace

std::unique_ptr<StageRunner> MakeBandRunner(const StagePlan& plan, const Layout& layout,
                                            BandExchange::Channels channels, Replay replay) {
  return std::make_unique<BandRunner>(plan, layout, channels, std::move(replay));
}

std::unique_ptr<StageRunner> MakeNaivePatchRunner(const StagePlan& plan, const Layout& layout,
                                                  comm::Communicator& patches, Replay replay) {
  return std::make_unique<NaivePatchRunner>(plan, layout, patches, std::move(replay));
}

}  // namespace tessera::parallel
