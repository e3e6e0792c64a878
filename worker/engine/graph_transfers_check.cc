#include "worker/engine/graph_transfers_check.h"

#include <array>
#include <stdexcept>
#include <vector>

#include <absl/strings/str_cat.h>

namespace tessera::engine {
namespace {

constexpr int64_t kCheckedValues = 1 << 16;
constexpr std::array kTransferNames = {"an exchange beside other work", "an all-gather",
                                       "an all-reduce"};

// own: [2, n]. Returns a tensor for each of kTransferNames.
std::vector<at::Tensor> MakeTransfers(const GraphTransfers& transfers, const at::Tensor& own) {
  comm::Communicator& ranks = transfers.ranks;
  // As a bucket travels: several slices for each peer in one group, into parts of one buffer.
  const at::Tensor slots = own.new_zeros({2, ranks.size(), own.size(1)});
  comm::Transfers sends;
  comm::Transfers receives;
  for (int peer = 0; peer < ranks.size(); ++peer) {
    for (int row = 0; row < 2 && peer != ranks.rank(); ++row) {
      sends.push_back({peer, own[row]});
      receives.push_back({peer, slots[row][peer]});
    }
  }
  const bool overlaps = transfers.background != nullptr;
  comm::Pending arrival = (overlaps ? *transfers.background : ranks).Exchange(sends, receives);
  const at::Tensor sum = own * 2;
  if (!overlaps) arrival.Wait();
  const at::Tensor gathered = ranks.AllGather(sum, 0, std::vector<int64_t>(ranks.size(), 2), "");
  if (overlaps) arrival.Wait();
  if (transfers.sums) ranks.AllReduce(sum, "");
  // It belongs to no step.
  ranks.TakeTraffic();
  if (overlaps) transfers.background->TakeTraffic();
  return {slots, gathered, sum};
}

}  // namespace

void PrepareGraphTransfers(Device& device, const GraphTransfers& transfers) {
  MakeTransfers(transfers, at::zeros({2, kCheckedValues}, device.id())).back().cpu();
}

void CheckGraphTransfers(Device& device, const GraphTransfers& transfers) {
  const comm::Communicator& ranks = transfers.ranks;
  constexpr int kReplays = 2;
  // Small whole numbers, whose sum is exact in any order.
  const auto values_of = [&](int round) {
    const at::Tensor count =
        at::arange(2 * kCheckedValues, at::dtype(at::kFloat).device(device.id()));
    return (count * (round + 1) + ranks.rank()).remainder(251).view({2, kCheckedValues});
  };
  const at::Tensor input = values_of(0);
  std::vector<at::Tensor> replayed;
  ScratchPool pool;
  const std::function<void()> replay =
      device.recorder()([&] { MakeTransfers(transfers, input); },
                        [&] { replayed = MakeTransfers(transfers, input); }, pool);

  // Direct transfers between the replays, as in serving. Every rank makes them all before it
  // throws, so that none is left waiting.
  const char* wrong = nullptr;
  for (int round = 1; round <= kReplays; ++round) {
    input.copy_(values_of(round));
    replay();
    const std::vector<at::Tensor> direct = MakeTransfers(transfers, input);
    for (size_t i = 0; i < direct.size(); ++i) {
      if (wrong == nullptr && !replayed.at(i).equal(direct[i])) wrong = kTransferNames.at(i);
    }
  }
  if (wrong != nullptr) {
    throw std::runtime_error(absl::StrCat(wrong, " gave rank ", ranks.rank(), " of ", ranks.size(),
                                          " other values from a graph than when made directly"));
  }
}

}  // namespace tessera::engine
