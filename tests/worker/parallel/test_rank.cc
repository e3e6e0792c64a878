#include "tests/worker/parallel/test_rank.h"

#include <absl/functional/bind_front.h>

#include "tests/support/tensors.h"

namespace tessera::testing {

TestRank::TestRank(const Layout& layout, int rank, const comm::Connector& connect,
                   const std::vector<int>& lanes, bool replays)
    : pieces_(layout.micro_batch_count()),
      links_(layout.mesh, layout.mesh.Locate(rank), connect, nullptr),
      graphs_(
          [](const auto& rehearsal, const auto& work) {
            rehearsal();
            return work;
          },
          /*capacity=*/2),
      split_(Postcard().denoiser, Postcard().denoiser_weights, links_,
             {.layout = layout,
              .tensor_options = at::kFloat,
              .replay = replays
                            ? parallel::Replay(absl::bind_front(&engine::GraphCache::Run, &graphs_))
                            : nullptr,
              .replay_transfers = true}),
      rows_(lanes.size()) {
  for (int i = 0; i < std::ssize(lanes); ++i) {
    const auto own = [i](const char* golden) { return Golden(golden).narrow(0, i % 2, 1); };
    rows_[i].lane = lanes[i];
    rows_[i].timestep = own("timesteps");
    split_.denoiser().Admit(rows_[i], [&] {
      return nn::Conditioning{own("context"), own("vector")};
    });
  }
  TakeSentBytes();
}

parallel::Prediction TestRank::Start(const at::Tensor& input, const std::vector<int>& order) {
  std::vector<parallel::Row*> batch;
  for (const int i : order) {
    rows_[i].input = input.narrow(0, i, 1).contiguous();
    batch.push_back(&rows_[i]);
  }
  parallel::Prediction prediction =
      split_.denoiser().Start({batch, {input.size(1), input.size(2)}}, pieces_);
  for (parallel::Row* row : batch) ++row->step;
  return prediction;
}

int64_t TestRank::TakeSentBytes() {
  int64_t bytes = 0;
  for (const auto& [mode, traffic] : links_.TakeTraffic()) {
    for (const auto& [kind, volume] : traffic) bytes += volume.bytes;
  }
  return bytes;
}

}  // namespace tessera::testing
