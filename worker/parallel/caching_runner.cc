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

}  // namespace

Tensors CachingRunner::Run(SegmentRange part, const Tensors& inputs, const Batch& batch) {
  const auto caching =
      std::ranges::find_if(batch.rows, [](const Row* row) { return row->step_cache != nullptr; });
  if (caching == batch.rows.end()) return inner_->Run(part, inputs, batch);
  const NetworkShape& network = stage().shape();
  TORCH_CHECK(part.begin == 0 && part.end == network.size(), "a pipeline stage cannot skip steps");

  Tensors values(network.made.size() + 1);
  values[0] = inputs[0];
  const Tensors residuals(inputs.begin() + 1, inputs.end());
  const std::vector<int>& cuts = (*caching)->step_cache->cuts();
  for (size_t i = 0; i <= cuts.size(); ++i) {
    const SegmentRange range = {i == 0 ? 0 : cuts[i - 1], i < cuts.size() ? cuts[i] : part.end};
    const Tensors outputs = i + 1 == cuts.size()
                                ? RunOrSkip(range, values, residuals, batch)
                                : inner_->Run(range, InputsOf(range, values, residuals), batch);
    size_t next = 0;
    for (const ValueId id : network.OutputsOf(range)) values[id] = outputs.at(next++);
  }
  return {values[network.output_id()]};
}

Tensors CachingRunner::InputsOf(SegmentRange range, const Tensors& values,
                                const Tensors& residuals) const {
  const NetworkShape& network = stage().shape();
  Tensors inputs;
  for (const ValueId id : network.InputsOf(range)) inputs.push_back(values[id]);
  for (size_t site = 0; site < residuals.size(); ++site) {
    if (range.Holds(network.residual_sites[site].segment)) inputs.push_back(residuals[site]);
  }
  return inputs;
}

Tensors CachingRunner::RunOrSkip(SegmentRange range, const Tensors& values,
                                 const Tensors& residuals, const Batch& batch) {
  const auto sum = [this](const at::Tensor& own) {
    if (bands_ != nullptr) bands_->AllReduce(own, "step_cache");
  };
  const Tensors inputs = InputsOf(range, values, residuals);
  std::vector<Tensors> outputs(batch.rows.size());
  std::vector<int64_t> misses;
  std::vector<Row*> missing_rows;
  std::vector<Tensors> missing_inputs;
  for (int64_t i = 0; i < batch.size(); ++i) {
    Row& row = *batch.rows[i];
    if (auto hit = row.step_cache ? row.step_cache->Lookup(row.step, RowOf(values, i), sum)
                                  : std::nullopt) {
      outputs[i] = *std::move(hit);
      continue;
    }
    misses.push_back(i);
    missing_rows.push_back(&row);
    missing_inputs.push_back(RowOf(inputs, i));
  }
  if (misses.empty()) return JoinRows(outputs);

  const bool all_miss = misses.size() == batch.rows.size();
  const Tensors made = inner_->Run(range, all_miss ? inputs : JoinRows(missing_inputs),
                                   {missing_rows, batch.extent});
  for (int64_t miss = 0; miss < std::ssize(misses); ++miss) {
    const int64_t i = misses[miss];
    outputs[i] = RowOf(made, miss);
    batch.rows[i]->skippable_graph_lease = batch.rows[i]->graph_lease;
    if (batch.rows[i]->step_cache) batch.rows[i]->step_cache->Store(RowOf(values, i), outputs[i]);
  }
  return all_miss ? made : JoinRows(outputs);
}

}  // namespace tessera::parallel
