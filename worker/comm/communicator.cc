#include "worker/comm/communicator.h"

#include <exception>

#include "common/base/log.h"

namespace tessera::comm {

Pending& Pending::operator=(Pending&& other) noexcept {
  const Pending replaced(std::move(*this));
  wait_ = std::exchange(other.wait_, nullptr);
  return *this;
}

Pending::~Pending() {
  // While an error unwinds, the peers may never do their part.
  if (std::uncaught_exceptions() > 0) return;
  try {
    Wait();
  } catch (const std::exception& error) {
    // Nobody needs this data, and the next transfer that is needed will fail too.
    Warn(std::string("a transfer failed: ") + error.what());
  }
}

void Pending::Wait() {
  if (wait_) std::exchange(wait_, nullptr)();
}

Pending Communicator::Exchange(Transfers sends, Transfers receives, const char* collective) {
  const auto is_empty = [](const Transfer& transfer) { return transfer.tensor.numel() == 0; };
  std::erase_if(sends, is_empty);
  std::erase_if(receives, is_empty);
  if (sends.empty() && receives.empty()) return {};

  const auto check_peer = [&](int peer) {
    TORCH_CHECK(peer >= 0 && peer < size_ && peer != rank_, "Exchange: rank ", rank_, " of ", size_,
                " has no peer ", peer);
  };
  std::map<std::string, int64_t> bytes_by_layer;
  for (Transfer& send : sends) {
    check_peer(send.peer);
    send.tensor = send.tensor.contiguous();
    bytes_by_layer[send.layer] += static_cast<int64_t>(send.tensor.nbytes());
  }
  for (const auto& [layer, bytes] : bytes_by_layer) traffic_[{collective, layer}].Add(1, bytes);
  for (const Transfer& receive : receives) {
    check_peer(receive.peer);
    TORCH_CHECK(receive.tensor.is_contiguous(), "Exchange: cannot receive into strides ",
                receive.tensor.strides());
  }
  return Pending([wait = Start(sends, receives), sends, receives, timeline = timeline_] {
    const Span span(timeline, "wait");
    wait();
  });
}

at::Tensor Communicator::AllGather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths,
                                   const char* layer) {
  return GatherTo([](int) { return true; }, own, dim, lengths, "all_gather", layer);
}

at::Tensor Communicator::Gather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths,
                                int root, const char* layer) {
  return GatherTo([root](int rank) { return rank == root; }, own, dim, lengths, "gather", layer);
}

at::Tensor Communicator::GatherTo(const std::function<bool(int)>& is_target, const at::Tensor& own,
                                  int64_t dim, at::IntArrayRef lengths, const char* collective,
                                  const char* layer) {
  std::vector<at::Tensor> parts(size_, own.contiguous());
  Transfers sends;
  Transfers receives;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    if (is_target(peer)) sends.push_back({peer, parts[rank_], layer});
    if (!is_target(rank_)) continue;
    std::vector<int64_t> shape = own.sizes().vec();
    shape[dim] = lengths[peer];
    parts[peer] = own.new_empty(shape);
    receives.push_back({peer, parts[peer]});
  }
  Exchange(std::move(sends), std::move(receives), collective).Wait();
  return is_target(rank_) ? at::cat(parts, dim) : at::Tensor();
}

void Communicator::AllToAll(at::TensorList sends, at::TensorList receives, const char* layer) {
  const auto rows_of = [&](at::TensorList parts) {
    Transfers rows;
    for (int peer = 0; peer < std::ssize(parts); ++peer) {
      if (peer == rank_) continue;
      for (const at::Tensor& row : parts[peer].unbind()) rows.push_back({peer, row, layer});
    }
    return rows;
  };
  Exchange(rows_of(sends), rows_of(receives), "all_to_all").Wait();
}

void Communicator::AllReduce(const at::Tensor& tensor, const char* layer) {
  traffic_[{"all_reduce", layer}].Add(
      1, static_cast<int64_t>(tensor.nbytes()) * 2 * (size_ - 1) / size_);
  const Span span(timeline_, "all_reduce");
  Sum(tensor);
}

at::Tensor Communicator::ReduceScatter(const at::Tensor& whole, at::IntArrayRef lengths,
                                       const char* layer) {
  const std::vector<at::Tensor> runs = whole.split_with_sizes(lengths);
  const at::Tensor terms = whole.new_empty({size_, lengths[rank_]});
  terms[rank_].copy_(runs[rank_]);
  Transfers sends;
  Transfers receives;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    sends.push_back({peer, runs[peer], layer});
    receives.push_back({peer, terms[peer]});
  }
  Exchange(std::move(sends), std::move(receives), "reduce_scatter").Wait();
  return terms.sum(0);
}

void Communicator::Sum(const at::Tensor& tensor) {
  const Traffic counted = traffic_;
  tensor.copy_(AllGather(tensor.unsqueeze(0), 0, std::vector<int64_t>(size_, 1), "").sum(0));
  traffic_ = counted;
}

}  // namespace tessera::comm
