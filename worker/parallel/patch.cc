#include "worker/parallel/patch.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "worker/parallel/patch_layers.h"

namespace tessera::parallel {
namespace {

// Cuts the picture and joins the output. How a part is computed is for the subclass.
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

  const Layout& layout() const { return layout_; }
  int rank() const { return patches_.rank(); }
  int64_t output_count() const { return std::ssize(outputs_); }
  int64_t CutDimension(const Batch& batch) const {
    return layout_.SplitsColumns(batch.rows[0]->step) ? kColumns : kRows;
  }

 private:
  // Columns are the bands of the transposed picture.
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
        replay_(std::move(replay)) {}

  nn::Stage& stage() override { return stage_; }

 protected:
  Tensors RunPart(const Tensors& inputs, const Batch& batch, const Bands& bands) override {
    if (replay_) return RunReplayed(inputs, batch, bands);
    return Forward(inputs, batch.Join(&Row::timestep), batch.Join(&Row::memory), batch.rows, bands);
  }

 private:
  Tensors Forward(const Tensors& inputs, const at::Tensor& timesteps, const at::Tensor& memory,
                  std::span<Row* const> rows, const Bands& bands) const {
    BandExchange exchange(rows, bands, channels_, layout());
    nn::Step step = {.extent = bands.Of(rank()),
                     .first_row = bands.FirstRow(rank()),
                     .mode = &exchange,
                     .adapter = rows[0]->adapter.get()};
    Tensors outputs = stage_.Forward(inputs, timesteps, memory, step);
    exchange.Finish();
    return outputs;
  }

  // A recording takes tensors and gives tensors, so the stale values go in after the inputs and
  // come out after the outputs, and every transfer ends within the step.
  Tensors RunReplayed(const Tensors& inputs, const Batch& batch, const Bands& bands) {
    // One step to stand for all: the first of warm-up, its last, or a displaced one.
    int step = 0;
    for (const Row* row : batch.rows) {
      if (!layout().is_displaced() || row->step < layout().warmup_steps) continue;
      step = std::max(step, std::min(row->step, layout().warmup_steps + 1));
    }
    const bool reads_stale = step > layout().warmup_steps;
    Tensors arguments = {batch.Join(&Row::timestep), batch.Join(&Row::memory)};
    arguments.insert(arguments.end(), inputs.begin(), inputs.end());
    for (size_t parcel = 0; reads_stale && parcel < streams_[bands.count()].size(); ++parcel) {
      for (const auto& [stream, flat] : OpenParcel(batch.rows, parcel)) arguments.push_back(flat);
    }

    const auto forward = [this, step, reads_stale, bands, inputs = std::ssize(inputs),
                          adapter = batch.adapter()](const Tensors& given) {
      std::vector<Row> stand_ins(given[0].size(0), {.adapter = adapter, .step = step});
      std::vector<Row*> rows;
      rows.reserve(stand_ins.size());
      for (Row& row : stand_ins) rows.push_back(&row);
      const auto stale = given.begin() + 2 + inputs;
      if (reads_stale) LeaveWith(rows, bands, {stale, given.end()});
      const std::shared_ptr<TradeRecord> previous = rows[0]->traded;
      Tensors results = Forward({given.begin() + 2, stale}, given[0], given[1], rows, bands);
      if (rows[0]->traded == previous) return results;
      Streams& streams = streams_[bands.count()] = Streams(rows[0]->traded->parcels());
      for (size_t parcel = 0; parcel < streams.size(); ++parcel) {
        for (const auto& [stream, flat] : OpenParcel(rows, parcel)) {
          streams[parcel].push_back(stream);
          results.push_back(flat);
        }
      }
      return results;
    };
    std::vector<int64_t> key = batch.Key(inputs.size());
    key.push_back(step);
    Tensors results = replay_(key, arguments, forward);
    const auto stale = results.begin() + output_count();
    if (stale != results.end()) LeaveWith(batch.rows, bands, {stale, results.end()});
    results.erase(stale, results.end());
    return results;
  }

  void LeaveWith(std::span<Row* const> rows, const Bands& bands,
                 std::span<const at::Tensor> flats) {
    const auto record = std::make_shared<TradeRecord>(std::ssize(rows), comm::Codec(Wire::kNone));
    auto next = flats.begin();
    for (const std::vector<Stream>& streams : streams_.at(bands.count())) {
      TradeRecord::Parcel parcel;
      for (const Stream& stream : streams) parcel.flats[stream] = *next++;
      record->Add(std::move(parcel));
    }
    Entrust(record, rows);
  }

  using Streams = std::vector<std::vector<Stream>>;  // Of each parcel.

  nn::Stage stage_;
  BandExchange::Channels channels_;
  Replay replay_;
  std::map<int, Streams> streams_;  // By the number of bands, on which alone they depend.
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
  WholePictureRunner inner_;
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
