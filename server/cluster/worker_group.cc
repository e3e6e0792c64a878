#include "server/cluster/worker_group.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/log.h"
#include "common/worker_environment.h"

namespace tessera::server {
namespace {

constexpr int kMaxFailedRestarts = 5;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(200);
// A worker's stream closes just before it exits, and its exit status says more.
constexpr absl::Duration kExitGrace = absl::Seconds(1);

std::string NewToken() {
  std::random_device entropy;
  std::string token;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&token, absl::Hex(entropy(), absl::kZeroPad8));
  return token;
}

}  // namespace

WorkerGroup::WorkerGroup(int index, const Context& context, Rendezvous rendezvous)
    : index_(index),
      context_(context),
      rendezvous_(std::move(rendezvous)),
      workers_(context.options.layout.mesh.group_size()) {}

void WorkerGroup::Start() {
  if (state_ != State::kDown) return;
  state_ = State::kStarting;
  ++epoch_;
  next_sequence_ = 0;
  token_ = NewToken();
  for (int member = 0; member < std::ssize(workers_); ++member) {
    auto process = ChildProcess::Spawn(
        {context_.options.worker_program}, Environment(member), [this, member](const auto& how) {
          context_.loop.Post([this, member, how] { OnExit(member, how); });
        });
    if (!process.ok()) return Fail(process.status());
    workers_[member].process = *std::move(process);
  }
}

void WorkerGroup::Stop() {
  state_ = State::kStopped;
  for (const Worker& worker : workers_) {
    if (worker.process) worker.process->Kill();
  }
  for (Worker& worker : workers_) worker = {};
}

std::filesystem::path WorkerGroup::RendezvousFile() const {
  return rendezvous_.private_folder / absl::StrCat("group", index_, "-epoch", epoch_);
}

std::map<std::string, std::string> WorkerGroup::Environment(int member) const {
  std::map<std::string, std::string> variables = {{kCoordinatorVariable, rendezvous_.coordinator},
                                                  {kRankVariable, absl::StrCat(RankOf(member))},
                                                  {kTokenVariable, token_}};
  if (context_.options.device != DeviceKind::kCuda) return variables;
  variables["NCCL_SOCKET_IFNAME"] = "lo";
  const auto devices = context_.options.device_indices.begin() + RankOf(0);
  if (std::set<int>(devices, devices + std::ssize(workers_)).size() < workers_.size()) {
    // NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
    variables["NCCL_HOSTID"] = absl::StrCat("tessera-rank", RankOf(member));
    variables["NCCL_IB_DISABLE"] = "1";
  }
  return variables;
}

wire::Setup WorkerGroup::SetupFor(int member) const {
  const ClusterOptions& options = context_.options;
  wire::Setup setup;
  setup.set_model(options.model);
  setup.set_random_weights(options.random_weights);
  setup.set_device(Spell(options.device, kDeviceKinds));
  setup.set_device_index(options.device_indices[RankOf(member)]);
  setup.set_dtype(Spell(options.dtype, kDtypes));
  setup.set_cuda_graphs(options.cuda_graphs);
  setup.set_threads(options.threads);
  setup.set_trace(context_.trace != nullptr);
  wire::Layout& layout = *setup.mutable_layout();
  layout.set_mesh(options.layout.mesh.ToString());
  layout.set_patch_mode(Spell(options.layout.patch_mode, kPatchModes));
  layout.set_split_scheme(Spell(options.layout.split_scheme, kSplitSchemes));
  layout.set_warmup_steps(options.layout.warmup_steps);
  layout.set_comm_checkpoint(options.layout.comm_checkpoint);
  layout.set_partition(options.layout.partition);
  layout.set_micro_batches(options.layout.micro_batches);
  layout.set_wire(Spell(options.layout.wire, kWires));
  layout.set_shard_weights(options.layout.shard_weights);
  setup.set_rendezvous_file(RendezvousFile());
  return setup;
}

WorkerInbox WorkerGroup::Attach(const wire::Hello& hello, const WorkerOutbox& outbox) {
  if (state_ != State::kStarting || hello.token() != token_) return nullptr;
  const int member = hello.rank() - RankOf(0);
  if (member < 0 || member >= std::ssize(workers_) || workers_[member].outbox) return nullptr;
  workers_[member].outbox = outbox;
  wire::CoordinatorMessage setup;
  *setup.mutable_setup() = SetupFor(member);
  outbox->Send(std::move(setup));

  const auto is_current = [this, epoch = epoch_] {
    return epoch == epoch_ && (state_ == State::kStarting || state_ == State::kServing);
  };
  return [this, member, is_current](wire::WorkerMessage* message) {
    if (!is_current()) return;
    if (message != nullptr) return OnMessage(member, *message);
    context_.loop.PostAfter(kExitGrace, [this, member, is_current] {
      if (is_current())
        Fail(absl::InternalError(absl::StrCat("rank ", RankOf(member), " hung up")));
    });
  };
}

void WorkerGroup::Send(wire::Plan plan) {
  plan.set_epoch(epoch_);
  plan.set_sequence(next_sequence_++);
  wire::CoordinatorMessage message;
  *message.mutable_plan() = std::move(plan);
  for (const Worker& worker : workers_) worker.outbox->Send(message);
}

void WorkerGroup::OnMessage(int member, wire::WorkerMessage& message) {
  if (message.has_ready()) {
    OnReady(member, message.ready());
  } else if (message.has_plan_done()) {
    OnReport(member, std::move(*message.mutable_plan_done()));
  } else if (message.has_picture()) {
    context_.listener.OnPicture(std::move(*message.mutable_picture()));
  } else if (message.has_failure()) {
    Fail({static_cast<absl::StatusCode>(message.failure().code()), message.failure().message()});
  }
}

void WorkerGroup::OnReady(int member, const wire::Ready& ready) {
  workers_[member].ready = true;
  OnUsage(member, ready.usage());
  if (!std::all_of(workers_.begin(), workers_.end(), std::mem_fn(&Worker::ready))) return;
  state_ = State::kServing;
  has_served_ = true;
  failed_starts_ = 0;
  context_.listener.OnGroupUp(index_, ready.model());
}

void WorkerGroup::OnReport(int member, wire::PlanDone report) {
  OnUsage(member, report.usage());
  const int rank = RankOf(member);
  context_.metrics.RecordRankStep(rank, context_.options.layout.mesh.Locate(rank).pipeline, report);
  if (context_.trace != nullptr) context_.trace->Add(rank, report);
  workers_[member].reports.push_back(std::move(report));
  const auto is_behind = [](const Worker& worker) { return worker.reports.empty(); };
  if (std::any_of(workers_.begin(), workers_.end(), is_behind)) return;
  const wire::PlanDone first = std::move(workers_[0].reports.front());
  for (Worker& worker : workers_) worker.reports.pop_front();
  context_.listener.OnPlanDone(index_, first);
}

void WorkerGroup::OnUsage(int member, const wire::Usage& usage) {
  workers_[member].memory = usage.memory();
  context_.metrics.RecordUsage(RankOf(member), usage);
}

void WorkerGroup::OnExit(int member, const std::string& how) {
  if (state_ == State::kStopped) return;
  workers_[member].process.reset();
  if (state_ == State::kEnding) return RestartOnceEmpty();
  Fail(absl::InternalError(absl::StrCat("rank ", RankOf(member), " ", how)));
}

void WorkerGroup::Fail(const absl::Status& cause) {
  failure_ = cause;
  const bool was_serving = std::exchange(state_, State::kEnding) == State::kServing;
  for (const Worker& worker : workers_) {
    if (worker.process) worker.process->Kill();
  }
  if (was_serving) {
    context_.listener.OnGroupDown(index_, cause);
  } else {
    ++failed_starts_;
  }
  RestartOnceEmpty();
}

// The old processes must be gone first, or the new ones would find their GPUs full.
void WorkerGroup::RestartOnceEmpty() {
  const auto is_alive = [](const Worker& worker) { return worker.process != nullptr; };
  if (std::any_of(workers_.begin(), workers_.end(), is_alive)) return;
  for (Worker& worker : workers_) worker = {};
  std::error_code ignored;
  std::filesystem::remove(RendezvousFile(), ignored);
  if (!has_served_ || failed_starts_ == kMaxFailedRestarts) {
    state_ = State::kStopped;
    return context_.listener.OnGroupLost(failure_);
  }
  state_ = State::kDown;
  Log(absl::StrCat("restarting replica ", index_, ": ", failure_.message()));
  context_.metrics.RecordRestart();
  context_.loop.PostAfter(kFirstBackoff * (1 << failed_starts_), [this] { Start(); });
}

void WorkerGroup::Describe(v1::ClusterInfo& info) const {
  const ClusterOptions& options = context_.options;
  for (int member = 0; member < std::ssize(workers_); ++member) {
    const Worker& worker = workers_[member];
    v1::WorkerInfo& out = *info.add_workers();
    out.set_rank(RankOf(member));
    out.set_replica(index_);
    out.set_pid(worker.process ? worker.process->pid() : 0);
    out.set_device(options.device == DeviceKind::kCpu
                       ? "cpu"
                       : absl::StrCat("cuda:", options.device_indices[RankOf(member)]));
    out.set_ready(serving());
    *out.mutable_memory() = worker.memory;
  }
}

}  // namespace tessera::server
