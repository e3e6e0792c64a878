#include "worker/comm/communicator.h"

#include <exception>

#include "common/log.h"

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
    Log(std::string("a transfer failed: ") + error.what());
  }
}

void Pending::Wait() {
  if (wait_) std::exchange(wait_, nullptr)();
}

Pending Communicator::Exchange(Transfers sends, Transfers receives) {
  const auto is_empty = [](const Transfer& transfer) { return transfer.tensor.numel() == 0; };
  std::erase_if(sends, is_empty);
  std::erase_if(receives, is_empty);
  if (sends.empty() && receives.empty()) return {};

  const auto check_peer = [&](int peer) {
    TORCH_CHECK(peer >= 0 && peer < size_ && peer != rank_, "Exchange: rank ", rank_, " of ", size_,
                " has no peer ", peer);
  };
  for (Transfer& send : sends) {
    check_peer(send.peer);
    send.tensor = send.tensor.contiguous();
    sent_bytes_ += static_cast<int64_t>(send.tensor.nbytes());
  }
  for (const Transfer& receive : receives) {
    check_peer(receive.peer);
    TORCH_CHECK(receive.tensor.is_contiguous(), "Exchange: cannot receive into strides ",
                receive.tensor.strides());
  }
  return Pending([wait = Start(sends, receives), sends, receives] { wait(); });
}

at::Tensor Communicator::AllGather(const at::Tensor& own, int64_t dim, at::IntArrayRef lengths) {
  std::vector<at::Tensor> parts(size_, own.contiguous());
  Transfers sends;
  Transfers receives;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    std::vector<int64_t> shape = own.sizes().vec();
    shape[dim] = lengths[peer];
    parts[peer] = own.new_empty(shape);
    sends.push_back({peer, parts[rank_]});
    receives.push_back({peer, parts[peer]});
  }
  Exchange(std::move(sends), std::move(receives)).Wait();
  return at::cat(parts, dim);
}

}  // namespace tessera::comm
