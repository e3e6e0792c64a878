#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

namespace tessera::comm {

struct Transfer {
  int peer = 0;
  at::Tensor tensor;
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

// A set of ranks that send each other tensors. Use it from one thread.
class Communicator {
 public:
  Communicator(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Starts sends and receives together and returns at once, so ranks that send to each other
  // cannot deadlock. Between two ranks, sends match receives in order; ranks that are not named
  // take no part. A tensor to receive into is contiguous. Empty tensors do not travel.
  [[nodiscard]] Pending Exchange(Transfers sends, Transfers receives);

  // Joins every rank's tensor along `dim`, in rank order. Rank r's has the length lengths[r] there.
  at::Tensor AllGather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths);

  // The bytes that this rank has sent since the last call.
  int64_t TakeSentBytes() { return std::exchange(sent_bytes_, 0); }

 protected:
  // Exchange, given tensors that are contiguous and not empty. Returns the function that waits.
  virtual std::function<void()> Start(const Transfers& sends, const Transfers& receives) = 0;

 private:
  int rank_;
  int size_;
  int64_t sent_bytes_ = 0;
};

// Joins the communicator `name`, waiting for its other ranks. Ranks that share several
// communicators join them in the same order.
using Connector =
    std::function<std::unique_ptr<Communicator>(const std::string& name, int rank, int size)>;

}  // namespace tessera::comm
