#pragma once

#include <vector>

#include <c10/core/InferenceMode.h>

#include "tests/worker/engine/test_device.h"
#include "worker/engine/graph_cache.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::testing {

// One rank of the built-in denoiser, for one thread. Its rows take the conditioning and timesteps
// of the golden batch's two rows in turn.
class TestRank {
 public:
  // With `replays`, steps go through a graph cache whose graphs run the computation again.
  // `steered` rows have a LoRA and a ControlNet, both random.
  TestRank(const Layout& layout, int rank, const comm::Connector& connect,
           const std::vector<int>& cfg_branches = {0, 1}, bool replays = false,
           bool steered = false);

  // `order` lists the rows of the batch; `input` has all the rows, in their own order.
  parallel::Prediction Start(const at::Tensor& input, const std::vector<int>& order = {0, 1});

  parallel::Row& row(int index) { return rows_[index]; }
  bool gets_predictions() { return split_.pipeline().is_first(); }
  int64_t weight_bytes() const { return split_.weight_bytes(); }
  int64_t TakeSentBytes();
  TestDevice& device() { return device_; }
  engine::GraphCache& graphs() { return graphs_; }
  void set_graph_budget(int64_t bytes) { graph_budget_ = bytes; }
  // Puts a row back at step 0, as a new job's.
  void Restart(int index);

 private:
  c10::InferenceMode as_in_a_worker_;
  int pieces_;
  parallel::Links links_;
  TestDevice device_;
  int64_t graph_budget_ = int64_t{1} << 40;
  engine::GraphCache graphs_;
  parallel::SplitDenoiser split_;
  std::vector<parallel::Row> rows_;
};

}  // namespace tessera::testing
