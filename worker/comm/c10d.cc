#include "worker/comm/c10d.h"

#include <chrono>
#include <utility>
#include <vector>

#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace tessera::comm {
namespace {

class BackendCommunicator final : public Communicator {
 public:
  explicit BackendCommunicator(c10::intrusive_ptr<c10d::Backend> backend)
      : Communicator(backend->getRank(), backend->getSize()), backend_(std::move(backend)) {}

 protected:
  std::function<void()> Start(const Transfers& sends, const Transfers& receives) override {
    // NCCL runs one transfer after another, and so would deadlock, unless they form a group.
    const bool grouped = backend_->supportsCoalescing();
    std::vector<c10::intrusive_ptr<c10d::Work>> works;
    if (grouped) backend_->startCoalescing();
    for (const Transfer& receive : receives) {
      std::vector<at::Tensor> tensors = {receive.tensor};
      works.push_back(backend_->recv(tensors, receive.peer, /*tag=*/0));
    }
    for (const Transfer& send : sends) {
      std::vector<at::Tensor> tensors = {send.tensor};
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

c10::intrusive_ptr<c10d::Store> OpenStore(const std::filesystem::path& file,
                                          const std::string& name) {
  const auto store = c10::make_intrusive<c10d::FileStore>(file.string(), /*numWorkers=*/-1);
  store->setTimeout(std::chrono::minutes(30));
  return c10::make_intrusive<c10d::PrefixStore>(name, store);
}

std::unique_ptr<Communicator> WrapBackend(c10::intrusive_ptr<c10d::Backend> backend) {
  return std::make_unique<BackendCommunicator>(std::move(backend));
}

}  // namespace tessera::comm
