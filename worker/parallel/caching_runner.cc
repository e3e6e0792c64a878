#include "worker/parallel/caching_runner.h"

#include <algorithm>

namespace tessera::parallel {
namespace {

// Of each tensor that is defined.
Tensors RowOf(const Tensors& tensors, int64_t row) {
  Tensors own;
  for (const at::Tensor& all : tensors) own.push_back(all.defined() ? all.narrow(0, row, 1) : all);
  return own;
}

Tensors JoinRows(const std::vector<Tensors>& rows) {
  if (rows.size() == 1) return rows[0];
  Tensors joined;
  for (size_t i = 0; i < rows[0].size(); ++i) {
    Tensors parts;
    for (const Tensors& row : rows) parts.push_back(row.at(i));
    joined.push_back(at::cat(parts));
  }
  return joined;
}

// Any row's, or null.
const nn::StepCache* CacheOf(const Batch& batch) {
  for (const Row* row : batch.rows) {
    if (row->step_cache) return row->step_cache.get();
  }
  return nullptr;
}

SegmentRange SkippableOf(const nn::StepCache& cache) {
  return {cache.cuts().end()[-2], cache.cuts().back()};
}

std::vector<SegmentRange> CutAt(const std::vector<int>& cuts, SegmentRange whole) {
  std::vector<SegmentRange> ranges = {whole};
  for (const int cut : cuts) {
    if (cut <= whole.begin || cut >= whole.end) continue;
    ranges.back().end = cut;
    ranges.push_back({cut, whole.end});
  }
  return ranges;
}

}  // namespace

Tensors CachingRunner::NewHandover(const Batch& batch, const at::TensorOptions& options) const {
  const nn::StepCache* cache = CacheOf(batch);
  if (cache == nullptr || !SkippableOf(*cache).Holds(stage().range().begin)) return {};
  Tensors handover = {at::empty({batch.size()}, options.dtype(at::kByte))};
  for (const ValueId id : cache->bases())
    handover.push_back(at::empty(batch.SizesOf(stage().shape().value(id), PartOf(batch)), options));
  return handover;
}

Tensors CachingRunner::Run(const Tensors& inputs, const Batch& batch, Tensors& handover) {
  const SegmentRange whole = stage().range();
  const nn::StepCache* cache = CacheOf(batch);
  if (cache == nullptr) return inner_->Run(whole, inputs, batch);
  const NetworkShape& network = stage().shape();
  const SegmentRange skippable = SkippableOf(*cache);
  const std::vector<ValueId> bases = cache->bases();

  Pass pass = {batch, Tensors(network.made.size() + 1), Tensors(network.residual_sites.size())};
  size_t given = 0;
  for (const ValueId id : network.InputsOf(whole)) pass.values[id] = inputs.at(given++);
  for (size_t site = 0; site < pass.residuals.size() && given < inputs.size(); ++site) {
    if (whole.Holds(network.residual_sites[site].segment)) pass.residuals[site] = inputs[given++];
  }
  if (!handover.empty()) {
    pass.skips = handover[0].cpu();
    for (size_t i = 0; i < bases.size(); ++i) pass.values[bases[i]] = handover.at(i + 1);
  }

  for (const SegmentRange range : CutAt(cache->cuts(), whole)) {
    const Tensors outputs = skippable.Holds(range.begin)
                                ? RunOrSkip(range, range.end == skippable.end, pass)
                                : inner_->Run(range, InputsOf(range, pass), batch);
    size_t next = 0;
    for (const ValueId id : network.OutputsOf(range)) pass.values[id] = outputs.at(next++);
    if (range.end == skippable.begin) pass.skips = Decide(pass);
  }

  handover.clear();
  if (skippable.Holds(whole.end)) {
    handover.push_back(pass.skips.to(inputs[0].device()));
    for (const ValueId id : bases) handover.push_back(pass.values[id]);
  }
  Tensors outputs;
  for (const ValueId id : network.OutputsOf(whole)) outputs.push_back(pass.values[id]);
  return outputs;
}

Tensors CachingRunner::InputsOf(SegmentRange range, const Pass& pass) const {
  const NetworkShape& network = stage().shape();
  Tensors inputs;
  for (const ValueId id : network.InputsOf(range)) inputs.push_back(pass.values[id]);
  for (size_t site = 0; site < pass.residuals.size(); ++site) {
    if (pass.residuals[site].defined() && range.Holds(network.residual_sites[site].segment))
      inputs.push_back(pass.residuals[site]);
  }
  return inputs;
}

at::Tensor CachingRunner::Decide(const Pass& pass) const {
  const std::span<Row* const> rows = pass.batch.rows;
  Tensors sums(rows.size());
  Tensors measured;
  for (int64_t i = 0; i < pass.batch.size(); ++i) {
    if (rows[i]->step_cache) sums[i] = rows[i]->step_cache->Measure(RowOf(pass.values, i));
    if (sums[i].defined()) measured.push_back(sums[i]);
  }
  const at::Tensor totals = measured.empty() ? at::Tensor() : SumOverPeers(at::stack(measured));

  std::vector<uint8_t> skips;
  int64_t next = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const at::Tensor total = sums[i].defined() ? totals[next++] : at::Tensor();
    skips.push_back(rows[i]->step_cache && rows[i]->step_cache->Skips(rows[i]->step, total) ? 1
                                                                                            : 0);
  }
  return at::tensor(skips);
}

at::Tensor CachingRunner::SumOverPeers(const at::Tensor& own) const {
  if (peers_.slices != nullptr) peers_.slices->AllReduce(own, "step_cache");
  if (peers_.bands == nullptr) return own.cpu();
  // Bands have no links for an all-reduce, and those would take memory.
  const std::vector<int64_t> one_each(peers_.bands->size(), 1);
  const at::Tensor parts =
      peers_.bands->AllGather(own.unsqueeze(0), 0, one_each, "step_cache").cpu();
  // In rank order, so that CPUs of any kind round alike.
  return parts.cumsum(0)[-1];
}

Tensors CachingRunner::RunOrSkip(SegmentRange range, bool is_last, const Pass& pass) {
  const Batch& batch = pass.batch;
  const NetworkShape& network = stage().shape();
  const Tensors inputs = InputsOf(range, pass);
  std::vector<Tensors> outputs(batch.rows.size());
  std::vector<int64_t> misses;
  std::vector<Row*> missing_rows;
  std::vector<Tensors> missing_inputs;
  for (int64_t i = 0; i < batch.size(); ++i) {
    if (pass.skips.const_data_ptr<uint8_t>()[i] == 0) {
      misses.push_back(i);
      missing_rows.push_back(batch.rows[i]);
      missing_inputs.push_back(RowOf(inputs, i));
    } else if (is_last) {
      outputs[i] = batch.rows[i]->step_cache->Restore(RowOf(pass.values, i));
    } else {
      const Batch alone = {batch.rows.subspan(i, 1), batch.extent};
      for (const ValueId id : network.OutputsOf(range))
        outputs[i].push_back(inputs[0].new_zeros(alone.SizesOf(network.value(id), PartOf(batch))));
    }
  }
  if (misses.empty()) {
    skipped_(range);
    return JoinRows(outputs);
  }

  const bool all_miss = misses.size() == batch.rows.size();
  const Tensors made = inner_->Run(range, all_miss ? inputs : JoinRows(missing_inputs),
                                   {missing_rows, batch.extent});
  for (int64_t miss = 0; miss < std::ssize(misses); ++miss) {
    const int64_t i = misses[miss];
    Row& row = *batch.rows[i];
    outputs[i] = RowOf(made, miss);
    row.skippable_graph_lease = row.graph_lease;
    if (is_last && row.step_cache) row.step_cache->Store(RowOf(pass.values, i), outputs[i]);
  }
  return all_miss ? made : JoinRows(outputs);
}

}  // namespace tessera::parallel
