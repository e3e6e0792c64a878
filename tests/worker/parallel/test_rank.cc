#include "tests/worker/parallel/test_rank.h"

#include <absl/functional/bind_front.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace tessera::testing {

namespace {

const nn::Network& RandomControlNet() {
  static const nn::Network kNetwork = [] {
    const auto config =
        weights::Config::Read(kPostcard / "unet/config.json").With("_class_name", "null");
    nn::Network network =
        models::DescribeControlNet(config, Postcard().denoiser, Postcard().autoencoder.latent())
            .network;
    nn::Measure(network, weights::Checkpoint::Random());
    return network;
  }();
  return kNetwork;
}

// Of rank 2, on every linear layer and convolution.
std::shared_ptr<nn::Adapter> RandomAdapter() {
  const auto random = weights::Checkpoint::Random();
  const auto layers = std::make_shared<weights::LoraLayers>();
  for (auto [name, shape] : Postcard().parts.at("unet").shapes) {
    if (shape.size() < 2) continue;
    const int64_t out = std::exchange(shape[0], 2);
    (*layers)[name.substr(0, name.rfind('.'))].factors = {
        random->Read(name, shape, at::kFloat, {}),
        random->Read(name + "up", {out, 2}, at::kFloat, {})};
  }
  return nn::Adapter::Create({layers}, {0.1});
}

}  // namespace

TestRank::TestRank(const Layout& layout, int rank, const comm::Connector& connect,
                   const std::vector<int>& cfg_branches, bool replays, bool steered)
    : pieces_(layout.micro_batch_count()),
      links_(layout.mesh, layout.mesh.Locate(rank), connect, nullptr),
      graphs_(device_, [this] { return graph_budget_; }),
      split_(Postcard().denoiser, Postcard().WeightsOf("unet"), links_,
             {.layout = layout,
              .tensor_options = at::kFloat,
              .replay = replays
                            ? parallel::Replay(absl::bind_front(&engine::GraphCache::Run, &graphs_))
                            : nullptr,
              .replay_transfers = true,
              .controls = {steered ? size_t{1} : 0,
                           {"random", &RandomControlNet(), weights::Checkpoint::Random()}}}),
      rows_(cfg_branches.size()) {
  const std::shared_ptr<nn::Adapter> adapter = steered ? RandomAdapter() : nullptr;
  for (int i = 0; i < std::ssize(cfg_branches); ++i) {
    rows_[i].cfg_branch = cfg_branches[i];
    rows_[i].adapter = adapter;
    if (steered) rows_[i].controls = {{.network = "random", .scale = at::full({1}, 0.1 * (i + 1))}};
    rows_[i].timestep = Golden("timesteps").narrow(0, i % 2, 1);
    rows_[i].conditioning = Postcard().denoiser.conditioning;
    split_.denoiser().Admit(rows_[i], [&] { return GoldenConditioning(i % 2, 1); });
  }
  TakeSentBytes();
}

parallel::Prediction TestRank::Start(const at::Tensor& input, const std::vector<int>& order) {
  std::vector<parallel::Row*> batch;
  for (const int i : order) {
    rows_[i].input = input.narrow(0, i, 1).contiguous();
    for (parallel::ControlInput& control : rows_[i].controls)
      control.hint = rows_[i].input.repeat({1, 1, 1, 8});
    batch.push_back(&rows_[i]);
  }
  parallel::Prediction prediction =
      split_.denoiser().Start({batch, {input.size(1), input.size(2)}}, pieces_);
  for (parallel::Row* row : batch) ++row->step;
  return prediction;
}

void TestRank::Restart(int index) {
  rows_[index].step = 0;
  rows_[index].stale.reset();
  rows_[index].graph_lease.reset();
  rows_[index].skippable_graph_lease.reset();
}

int64_t TestRank::TakeSentBytes() {
  int64_t bytes = 0;
  for (const auto& [mode, traffic] : links_.TakeTraffic()) {
    for (const auto& [kind, volume] : traffic) bytes += volume.bytes;
  }
  return bytes;
}

}  // namespace tessera::testing
