#include "worker/parallel/cfg_split.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace tessera::parallel {

GuidanceSplit::GuidanceSplit(Denoiser& inner, int lane, comm::Communicator* pair,
                             at::Tensor no_rows, std::function<void()> sit_out, bool is_conditioned)
    : inner_(inner),
      lane_(lane),
      pair_(pair),
      no_rows_(std::move(no_rows)),
      sit_out_(std::move(sit_out)),
      is_conditioned_(is_conditioned) {}

void GuidanceSplit::Admit(Row& row, const std::function<nn::Conditioning()>& encode) {
  if (row.lane == lane_) return inner_.Admit(row, encode);
  if (is_conditioned_) sit_out_();
}

Prediction GuidanceSplit::Start(const Batch& batch, int pieces) {
  std::vector<Row*> own_rows;
  std::vector<int> lanes;
  std::array<int64_t, 2> counts = {};
  for (Row* row : batch.rows) {
    lanes.push_back(row->lane);
    ++counts.at(row->lane);
    if (row->lane == lane_) own_rows.push_back(row);
  }
  // Unguided pictures have one row each, so a lane may be empty.
  const Prediction own =
      own_rows.empty() ? nullptr : inner_.Start({own_rows, batch.extent}, pieces);
  const auto passes_of = [&](int lane) { return std::min<int64_t>(counts[lane], pieces); };
  for (int64_t pass = passes_of(lane_); pass < passes_of(1 - lane_); ++pass) sit_out_();

  return [this, own, lanes, counts, extent = batch.extent] {
    const at::Tensor share = own ? own() : no_rows_.expand({0, extent.height, extent.width, -1});
    const at::Tensor by_lane = pair_->AllGather(share, 0, counts, "output");
    std::array<int64_t, 2> next = {0, counts[0]};
    Tensors in_order;
    for (const int lane : lanes) in_order.push_back(by_lane.narrow(0, next[lane]++, 1));
    return at::cat(in_order);
  };
}

}  // namespace tessera::parallel
