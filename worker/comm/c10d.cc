#include "worker/comm/c10d.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace tessera::comm {
namespace {

// As much of a store as back ends need to connect. c10d's own TCPStore would listen on every
// interface, with no authentication.
class C10dStore final : public c10d::Store {
 public:
  explicit C10dStore(tessera::Store& store) : store_(store) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<C10dStore>(store_); }
  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    store_.Set(key, {value.begin(), value.end()});
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = store_.Get(key);
    return {value.begin(), value.end()};
  }
  bool check(const std::vector<std::string>& keys) override {
    return std::ranges::all_of(keys, [&](const std::string& key) { return store_.Has(key); });
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) store_.Get(key);
  }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& /*timeout*/) override {
    wait(keys);
  }

  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { Unsupported("add"); }
  bool deleteKey(const std::string& /*key*/) override { Unsupported("deleteKey"); }
  int64_t getNumKeys() override { Unsupported("getNumKeys"); }

 private:
  [[noreturn]] static void Unsupported(const char* operation) {
    TORCH_CHECK(false, "this store has no ", operation);
  }

  tessera::Store& store_;
};

// NCCL's back end ties each tensor that it sends or receives to its own stream (recordStream), and
// during a capture the allocator then never uses that memory again. It cannot do so to memory that
// the tensor does not own, and need not: a Pending keeps its tensors until the stream has waited.
// As bytes, any dtype can travel.
std::vector<at::Tensor> ForBackend(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return {tensor};
  const int64_t bytes = tensor.numel() * tensor.element_size();
  return {at::for_blob(tensor.data_ptr(), bytes)
              .options(tensor.options().dtype(at::kByte))
              .target_device(tensor.device())
              .make_tensor()};
}

// Under a stream capture NCCL's back end keeps its work from the watchdog, and a wait is an edge of
// the graph. So a transfer that starts in a capture must be waited for in it, and no other may be.
class BackendCommunicator final : public Communicator {
 public:
  explicit BackendCommunicator(c10::intrusive_ptr<c10d::Backend> backend)
      : Communicator(backend->getRank(), backend->getSize()), backend_(std::move(backend)) {}

  bool prefers_few_transfers() const override { return !backend_->supportsCoalescing(); }

 protected:
  std::function<void()> Start(const Transfers& sends, const Transfers& receives) override {
    // NCCL runs one transfer after another, and so would deadlock, unless they form a group.
    const bool grouped = backend_->supportsCoalescing();
    std::vector<c10::intrusive_ptr<c10d::Work>> works;
    if (grouped) backend_->startCoalescing();
    for (const Transfer& receive : receives) {
      std::vector<at::Tensor> tensors = ForBackend(receive.tensor);
      works.push_back(backend_->recv(tensors, receive.peer, /*tag=*/0));
    }
    for (const Transfer& send : sends) {
      std::vector<at::Tensor> tensors = ForBackend(send.tensor);
      works.push_back(backend_->send(tensors, send.peer, /*tag=*/0));
    }
    if (grouped) works = {backend_->endCoalescing()};
    return [works] {
      for (const auto& work : works) work->wait();
    };
  }

  void Sum(const at::Tensor& tensor) override {
    std::vector<at::Tensor> tensors = {tensor};
    backend_->allreduce(tensors)->wait();
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace

c10::intrusive_ptr<c10d::Store> OpenStore(Store& store, const std::string& name) {
  return c10::make_intrusive<c10d::PrefixStore>(name, c10::make_intrusive<C10dStore>(store));
}

std::unique_ptr<Communicator> WrapBackend(c10::intrusive_ptr<c10d::Backend> backend) {
  return std::make_unique<BackendCommunicator>(std::move(backend));
}

}  // namespace tessera::comm
