#include "worker/rpc/rank.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <utility>

#include <absl/strings/str_format.h>

#include "common/log.h"
#include "common/planner/structure_json.h"
#include "worker/engine/engine.h"

namespace tessera::rpc {
namespace {

class LinkReporter final : public engine::Reporter {
 public:
  explicit LinkReporter(CoordinatorLink& link) : link_(link) {}

  // No plan comes before Ready, so the next message is the answer.
  void OnCheck(const std::string& form) override {
    wire::WorkerMessage message;
    message.mutable_check()->set_form(form);
    link_.Send(message);
    link_.Receive();
  }

  void OnPlanDone(const engine::PlanDone& report) override { link_.Send(ToWire(report)); }
  void OnPicture(engine::Picture picture) override { link_.Send(ToWire(std::move(picture))); }
  void OnPiece(engine::JobId job, tasks::Piece piece) override {
    link_.Send(ToWire(job, std::move(piece)));
  }

  // Stays alive until it is ended, so that the coordinator hears of the cause before the other
  // ranks can report a broken connection.
  [[noreturn]] void OnFailure(const absl::Status& status) override {
    link_.Send(ToWire(status));
    for (;;) pause();
  }

 private:
  CoordinatorLink& link_;
};

// NCCL's own error, if it comes to one, does not say what to do.
void WarnOfSmallSharedMemory() {
  constexpr double kEnoughBytes = 512 << 20;
  std::error_code none;
  const auto bytes = static_cast<double>(std::filesystem::space("/dev/shm", none).capacity);
  if (bytes >= kEnoughBytes) return;
  Warn(
      absl::StrFormat("/dev/shm has only %.0f MB, and NCCL may need more: start the container "
                      "with --shm-size 2g, or mount a Memory emptyDir there",
                      bytes / (1 << 20)));
}

}  // namespace

void RunRank(RankOptions options) {
  // The stream cannot end a process that is stopped.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  RouteGrpcLogs();
  wire::Hello& hello = options.link.hello;
  hello.set_version(TESSERA_VERSION);
  hello.set_pid(getpid());
  CoordinatorLink link(options.link);
  LinkReporter reporter(link);

  absl::StatusOr<engine::Setup> setup = FromWire(link.Receive().setup(), hello.rank());
  if (!setup.ok()) reporter.OnFailure(setup.status());
  const absl::StatusOr<std::string> address =
      options.own_address ? *options.own_address : options.link.coordinator.OwnAddressOnRoute();
  if (!address.ok()) reporter.OnFailure(address.status());
  setup->rendezvous.board = &link.board();
  setup->rendezvous.own_address = *address;
  if (options.files) {
    options.files->random_weights = setup->files.random_weights;
    setup->files = *options.files;
  }
  if (setup->threads == 0) setup->threads = options.threads;
  setup->workers_on_host = options.workers_on_host;
  if (setup->device == DeviceKind::kCuda && setup->layout.mesh.group_size() > 1 &&
      (hello.rank() == 0 || options.link.logs)) {
    WarnOfSmallSharedMemory();
  }

  const auto created = engine::Engine::Create(*setup, reporter);
  if (!created.ok()) reporter.OnFailure(created.status());
  engine::Engine& engine = **created;
  wire::WorkerMessage ready = ToWire(engine.description(), engine.usage());
  const Coordinates place = setup->layout.mesh.Locate(hello.rank());
  if (engine.stage_shape() && place.cfg + place.patch + place.tensor == 0)
    ready.mutable_ready()->set_stage_shape(planner::ToJson(*engine.stage_shape()));
  link.Send(ready);
  for (;;) {
    const absl::Status status = engine.Run(FromWire(link.Receive().plan()));
    if (!status.ok()) reporter.OnFailure(status);
  }
}

}  // namespace tessera::rpc
