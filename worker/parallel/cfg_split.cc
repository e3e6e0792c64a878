#include "worker/parallel/cfg_split.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace tessera::parallel {

CfgSplit::CfgSplit(Denoiser& inner, int cfg_branch, comm::Communicator* pair, at::Tensor no_rows,
                   std::function<void()> sit_out, bool is_conditioned)
    : inner_(inner),
      cfg_branch_(cfg_branch),
      pair_(pair),
      no_rows_(std::move(no_rows)),
      sit_out_(std::move(sit_out)),
      is_conditioned_(is_conditioned) {}

void CfgSplit::Admit(Row& row, const std::function<nn::Conditioning()>& encode) {
  if (row.cfg_branch == cfg_branch_) return inner_.Admit(row, encode);
  if (is_conditioned_) sit_out_();
}

Prediction CfgSplit::Start(const Batch& batch, int pieces) {
  std::vector<Row*> own_rows;
  std::vector<int> cfg_branches;
  std::array<int64_t, 2> counts = {};
  for (Row* row : batch.rows) {
    cfg_branches.push_back(row->cfg_branch);
    ++counts.at(row->cfg_branch);
    if (row->cfg_branch == cfg_branch_) own_rows.push_back(row);
  }
  // Unguided images have one row each, so a CFG branch may be empty.
  const Prediction own =
      own_rows.empty() ? nullptr : inner_.Start({own_rows, batch.extent}, pieces);
  const auto passes_of = [&](int cfg_branch) {
    return std::min<int64_t>(counts[cfg_branch], pieces);
  };
  for (int64_t pass = passes_of(cfg_branch_); pass < passes_of(1 - cfg_branch_); ++pass) sit_out_();

  return [this, own, cfg_branches, counts, extent = batch.extent] {
    const at::Tensor share = own ? own() : no_rows_.expand({0, extent.height, extent.width, -1});
    const at::Tensor by_branch = pair_->AllGather(share, 0, counts, "output");
    std::array<int64_t, 2> next = {0, counts[0]};
    Tensors in_order;
    for (const int cfg_branch : cfg_branches)
      in_order.push_back(by_branch.narrow(0, next[cfg_branch]++, 1));
    return at::cat(in_order);
  };
}

}  // namespace tessera::parallel
