#include "worker/rpc/rank.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <filesystem>
#include <utility>

#include <absl/strings/str_format.h>

#include "common/base/log.h"
#include "common/base/log_relay.h"
#include "common/launch/gpu_host.h"
#include "worker/engine/engine.h"
#include "worker/rpc/answers.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::rpc {
namespace {

// Of --worker-timeout. NCCL may take some tens of seconds to set up a large communicator.
constexpr int kTimeoutsForFirstTransfer = 6;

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
  void OnImage(engine::EncodedImage image) override { link_.Send(ToWire(std::move(image))); }
  void OnPiece(const wire::Piece& piece) override { link_.Send(ToWire(piece)); }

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

// A READ or a DROP.
absl::Status Obey(const wire::ModelOrder& order, CoordinatorLink& link, engine::Engine& engine,
                  const Coordinates& place) {
  if (order.kind() == wire::ModelOrder::DROP) return engine.DropModel(order.model());
  engine.ReadModel(order.model(), order.name(), [&link, &engine, order, place](const auto& model) {
    link.Send(ToWire(order, model, place, engine.usage()));
  });
  return absl::OkStatus();
}

// Returns only after a failure. Nothing may unwind the engine, which other threads still use.
absl::Status Serve(CoordinatorLink& link, engine::Engine& engine, const Coordinates& place) try {
  Specs specs;
  for (;;) {
    wire::CoordinatorMessage message = link.Receive();
    if (message.has_spec()) {
      const uint64_t request = message.spec().request();
      specs[request].reset(message.release_spec());
    } else if (message.has_drop_spec()) {
      specs.erase(message.drop_spec());
    } else if (message.has_lora_hold()) {
      engine.HoldLoras(message.lora_hold().model(), FromWire(message.lora_hold()));
    } else if (message.has_model_order()) {
      if (absl::Status status = Obey(message.model_order(), link, engine, place); !status.ok())
        return status;
    } else {
      const engine::Plan plan = FromWire(message.plan(), specs);
      for (const wire::Admission& admission : message.plan().admissions()) {
        if (admission.drops_spec()) specs.erase(admission.request());
      }
      for (const wire::Move& move : message.plan().moves()) {
        if (move.admission().drops_spec()) specs.erase(move.admission().request());
      }
      if (absl::Status status = engine.Run(plan); !status.ok()) return status;
    }
  }
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace

void RunRank(RankOptions options) {
  // The stream cannot end a process that is stopped.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // One that the server has started writes to the server's relay.
  if (options.link.logs) StartLogRelay();
  dup2(STDERR_FILENO, STDOUT_FILENO);  // NCCL logs to the second.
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
  setup->rendezvous.store = &link.store();
  setup->rendezvous.own_address = *address;
  setup->rendezvous.first_transfer_timeout =
      absl::ToChronoMilliseconds(kTimeoutsForFirstTransfer * link.timeout());
  setup->rendezvous.give_up = [&reporter](const std::string& reason) {
    reporter.OnFailure(absl::InternalError(reason));
  };
  if (options.files) {
    options.files->random_weights = setup->files.random_weights;
    setup->files = *options.files;
  }
  if (setup->threads == 0) setup->threads = options.threads;
  setup->workers_on_host = options.workers_on_host;
  if (hello.rank() == 0 || options.link.logs) {
    if (setup->device == DeviceKind::kCpu) {
      LogUnusedGpu();
    } else if (setup->layout.mesh.group_size() > 1) {
      WarnOfSmallSharedMemory();
    }
  }

  std::optional<weights::FileLog> log(std::in_place);
  const auto created = engine::Engine::Create(*setup, reporter);
  if (!created.ok()) reporter.OnFailure(created.status());
  engine::Engine& engine = **created;
  engine::ModelDescription model = engine.description();
  try {
    model.files = engine::LoadedFilesOf(*log);
  } catch (const weights::ModelError& error) {
    reporter.OnFailure(absl::InternalError(error.what()));
  }
  log.reset();
  const Coordinates place = setup->layout.mesh.Locate(hello.rank());
  StartAnswering(link, engine);
  if (setup->files.has_several_models()) StartOpeningModels(link, engine, place);
  link.Send(ToWire(model, place, engine.usage()));
  reporter.OnFailure(Serve(link, engine, place));
}

}  // namespace tessera::rpc
