// tessera-worker: one rank. It dials the coordinator that started it and runs the plans it gets.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <absl/strings/numbers.h>
#include <grpcpp/grpcpp.h>

#include "common/blocking_queue.h"
#include "common/worker_environment.h"
#include "tessera/worker/v1/worker.grpc.pb.h"
#include "worker/engine/engine.h"
#include "worker/rpc/conversions.h"
#include "worker/rpc/tools.h"

namespace tessera::rpc {
namespace {

// The rank's one stream. The process ends when the stream does, whatever it is doing, so that no
// worker outlives its coordinator holding a GPU.
class CoordinatorLink final : public engine::Reporter {
 public:
  explicit CoordinatorLink(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetMaxReceiveMessageSize(-1);
    stub_ = wire::Coordination::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
    stream_ = stub_->Attach(&context_);
    std::thread([this] {
      for (wire::CoordinatorMessage message; stream_->Read(&message);) inbox_.Push(message);
      // No destructors: they would wait for the device and for ranks that may be gone.
      std::_Exit(EXIT_FAILURE);
    }).detach();
  }

  wire::CoordinatorMessage Receive() { return inbox_.Pop().value_or(wire::CoordinatorMessage()); }

  void Send(const wire::WorkerMessage& message) {
    const std::lock_guard lock(write_mutex_);
    stream_->Write(message);
  }

  void OnPlanDone(const engine::PlanDone& report) override { Send(ToWire(report)); }
  void OnPicture(engine::Picture picture) override { Send(ToWire(std::move(picture))); }

  // Stays alive until it is ended, so that the coordinator hears of the cause before the other
  // ranks can report a broken connection.
  [[noreturn]] void OnFailure(const absl::Status& status) override {
    Send(ToWire(status));
    for (;;) pause();
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<wire::Coordination::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::WorkerMessage, wire::CoordinatorMessage>> stream_;
  std::mutex write_mutex_;
  BlockingQueue<wire::CoordinatorMessage> inbox_;
};

[[noreturn]] void Work(const std::string& coordinator, int rank, const std::string& token) {
  CoordinatorLink link(coordinator);
  wire::WorkerMessage hello;
  hello.mutable_hello()->set_rank(rank);
  hello.mutable_hello()->set_token(token);
  link.Send(hello);

  const absl::StatusOr<engine::Setup> setup = FromWire(link.Receive().setup(), rank);
  if (!setup.ok()) link.OnFailure(setup.status());
  const auto created = engine::Engine::Create(*setup, link);
  if (!created.ok()) link.OnFailure(created.status());
  engine::Engine& engine = **created;
  link.Send(ToWire(engine.description(), engine.usage()));

  for (;;) {
    const absl::Status status = engine.Run(FromWire(link.Receive().plan()));
    if (!status.ok()) link.OnFailure(status);
  }
}

}  // namespace
}  // namespace tessera::rpc

int main(int argc, char** argv) {
  if (argc > 1) return tessera::rpc::RunTool({argv + 1, argv + argc});
  const char* coordinator = std::getenv(tessera::kCoordinatorVariable);
  const char* token = std::getenv(tessera::kTokenVariable);
  const char* rank_text = std::getenv(tessera::kRankVariable);
  int rank = 0;
  if (coordinator == nullptr || token == nullptr || rank_text == nullptr ||
      !absl::SimpleAtoi(rank_text, &rank)) {
    std::fputs("tessera-worker is started by tessera-server: run that, or see --help\n", stderr);
    return EXIT_FAILURE;
  }
  tessera::rpc::Work(coordinator, rank, token);
}
