#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

#include "worker/comm/timeline.h"

namespace tessera::comm {

struct Transfer {
  int peer = 0;
  at::Tensor tensor;
  const char* layer = "";  // What kind of data is sent, for the metrics.
};
using Transfers = std::vector<Transfer>;

// Transfers that are under way. It keeps their tensors alive, and waits when destroyed.
class Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> wait) : wait_(std::move(wait)) {}
  Pending(Pending&& other) noexcept : wait_(std::exchange(other.wait_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept;
  ~Pending();

  // After this, work on the device sees what was received. On a GPU it makes the current stream
  // wait, not the caller. Throws if a peer is gone. Calling it again does nothing.
  void Wait();

 private:
  std::function<void()> wait_;
};

// What a rank has sent, by collective and then by kind of layer.
struct Volume {
  int64_t calls = 0;
  int64_t bytes = 0;

  void Add(int64_t more_calls, int64_t more_bytes) {
    calls += more_calls;
    bytes += more_bytes;
  }
};
using Traffic = std::map<std::pair<std::string, std::string>, Volume>;

// A set of ranks that send each other tensors. Use it from one thread.
class Communicator {
 public:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether each transfer of an exchange has a latency of its own, so that packing several into one
  // is worth a copy. The same on all ranks.
  virtual bool prefers_few_transfers() const { return false; }

  // Starts sends and receives together and returns at once, so ranks that send to each other
  // cannot deadlock. Between two ranks, sends match receives in order; ranks that are not named
  // take no part. A tensor to receive into is contiguous. Empty tensors do not travel.
  [[nodiscard]] Pending Exchange(Transfers sends, Transfers receives,
                                 const char* collective = "send");

  // Joins every rank's tensor along `dim`, in rank order. Rank r's has the length lengths[r] there.
  at::Tensor AllGather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths,
                       const char* layer);
  // The same for `root` alone. The other ranks get an undefined tensor.
  at::Tensor Gather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths, int root,
                    const char* layer);
  // Sends sends[r] to rank r and fills receives[r] from it, for each other rank r that the lists
  // reach. Each is [batch, ...], dense but for the batch's stride, and its rows travel one by one.
  // The parts may differ in size, and be empty.
  void AllToAll(at::TensorList sends, at::TensorList receives, const char* layer);
  // NCCL makes the links of an all-reduce at their first use, and they take memory. The ranks of a
  // communicator that is to sum call this together while they load. Only the first call counts.
  void ConnectSums() {
    if (connect_sums_) std::exchange(connect_sums_, nullptr)();
  }
  void OnConnectSums(std::function<void()> connect) { connect_sums_ = std::move(connect); }
  // Replaces a contiguous tensor by its sum over the ranks.
  void AllReduce(const at::Tensor& tensor, const char* layer);
  // Cuts a vector into a run for each rank, of lengths[rank], and returns the sum over the ranks of
  // this rank's run.
  at::Tensor ReduceScatter(const at::Tensor& whole, at::IntArrayRef lengths, const char* layer);

  // Since the last call. An all-reduce counts as it does on a ring: 2 (n - 1) / n of the tensor.
  Traffic TakeTraffic() { return std::exchange(traffic_, {}); }
  // Has each wait for a transfer appear on the timeline.
  void ShowWaitsOn(Timeline* timeline) { timeline_ = timeline; }

 protected:
  // Exchange, given tensors that are contiguous and not empty. Returns the function that waits.
  virtual std::function<void()> Start(const Transfers& sends, const Transfers& receives) = 0;

  // AllReduce. Unless a transport has its own, every rank sends its tensor to every other.
  virtual void Sum(const at::Tensor& tensor);

 private:
  at::Tensor GatherTo(const std::function<bool(int)>& is_target, const at::Tensor& own, int64_t dim,
                      at::IntArrayRef lengths, const char* collective, const char* layer);

  int rank_;
  int size_;
  Traffic traffic_;
  Timeline* timeline_ = nullptr;
  std::function<void()> connect_sums_;
};

// Joins the communicator `name`, waiting for its other ranks. Ranks that share several
// communicators join them in the same order.
using Connector =
    std::function<std::unique_ptr<Communicator>(const std::string& name, int rank, int size)>;

}  // namespace tessera::comm
