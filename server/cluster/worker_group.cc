#include "server/cluster/worker_group.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <span>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/launch/worker_environment.h"

namespace tessera::server {
namespace {

constexpr int kManyFailedStarts = 8;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestBackoff = absl::Seconds(10);
// The first sign of a failure may not be its cause: a rank's error may come of another's death, and
// a stream closes just before its process has an exit status.
constexpr absl::Duration kTimeForCauses = absl::Milliseconds(250);

// It becomes a metric's label.
bool IsFormName(const std::string& name) {
  return name.size() <= 64 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

}  // namespace

WorkerGroup::WorkerGroup(int index, Context context)
    : index_(index),
      context_(std::move(context)),
      workers_(context_.options.layout.mesh.group_size()),
      plans_(context_.options.layout) {
  // So that the metric exists while all is well. No other form is known before it is announced.
  context_.metrics.SetLeftOut(index_, kGraphTransfers, false);
}

void WorkerGroup::Start() {
  if (state_ != State::kDown) return;
  Enter(State::kGathering);
  ++starts_;
  plans_ = OpenPlans(context_.options.layout);
  failure_.reset();
  suspect_.clear();
  const ClusterOptions& options = context_.options;
  for (int member = 0; options.spawns_workers() && member < std::ssize(workers_); ++member) {
    auto process = ChildProcess::Spawn(
        {options.worker_program}, WorkerEnvironment(options, context_.endpoint, RankOf(member)));
    if (!process.ok()) return Fail({process.status()});
    workers_[member].process = *std::move(process);
    workers_[member].process->OnExit([this, member](const Exit& exit) {
      context_.loop.Post([this, member, exit] { OnExit(member, exit); });
    });
  }
}

void WorkerGroup::Stop() {
  Enter(State::kStopped);
  for (const Worker& worker : workers_) {
    if (worker.process) worker.process->Kill();
    if (worker.outbox) worker.outbox->Finish(absl::OkStatus());
  }
  for (Worker& worker : workers_) worker = {};
}

void WorkerGroup::Enter(State state) {
  state_ = state;
  stalled_ = absl::ZeroDuration();
}

WorkerGroup::Failure WorkerGroup::Unexplained(int member, const std::string& what) const {
  return {absl::InternalError(absl::StrCat("rank ", RankOf(member), " ", what))};
}

absl::StatusOr<WorkerInbox> WorkerGroup::Attach(const wire::Hello& hello,
                                                const WorkerOutbox& outbox) {
  const int member = hello.rank() - RankOf(0);
  Worker& worker = workers_[member];
  if (worker.outbox) {
    return absl::UnavailableError(
        absl::StrCat("rank ", hello.rank(), " is taken, by a worker on ", worker.hello.host()));
  }
  if (state_ != State::kGathering || (worker.process && worker.process->pid() != hello.pid())) {
    return absl::AbortedError("the rank's group is between starts");
  }
  worker.outbox = outbox;
  worker.hello = hello;
  wire::CoordinatorMessage message;
  wire::Welcome& welcome = *message.mutable_welcome();
  welcome.set_timeout_seconds(absl::ToDoubleSeconds(context_.options.timeouts.silence));
  welcome.set_json_logs(context_.options.json_logs);
  outbox->Send(message);

  if (std::ranges::all_of(workers_, [](const Worker& each) { return each.outbox != nullptr; })) {
    Enter(State::kLoading);
    for (const Worker& each : workers_) {
      *message.mutable_setup() = WorkerSetup(context_.options, each.hello);
      for (const auto& [form, reason] : left_out_) message.mutable_setup()->add_left_out(form);
      each.outbox->Send(message);
    }
  }
  return [this, member, outbox](wire::WorkerMessage* received) {
    if (!is_live() || workers_[member].outbox != outbox) return;
    received != nullptr ? OnMessage(member, *received) : OnGone(member, "hung up");
  };
}

void WorkerGroup::ProvideSpec(int team,
                              const std::shared_ptr<const wire::CoordinatorMessage>& message) {
  const Team& ranks = plans_.team(team);
  for (Worker& worker : std::span(workers_).subspan(ranks.first, ranks.size)) {
    if (worker.specs.insert(message->spec().request()).second) worker.outbox->Send(message);
  }
}

void WorkerGroup::DropSpec(JobId request) {
  for (Worker& worker : workers_) {
    if (worker.specs.erase(request) == 0) continue;
    wire::CoordinatorMessage message;
    message.set_drop_spec(request);
    worker.outbox->Send(std::move(message));
  }
}

void WorkerGroup::Send(wire::Plan plan, std::string model_name) {
  const std::set<int> members = plans_.Add(plan, std::move(model_name));
  const auto message = std::make_shared<wire::CoordinatorMessage>();
  *message->mutable_plan() = std::move(plan);
  for (const int member : members) {
    if (!team(message->plan().team()).Has(member)) {
      // A rank that only hands jobs over has no specs for the admissions.
      wire::CoordinatorMessage moves = *message;
      moves.mutable_plan()->clear_admissions();
      workers_[member].outbox->Send(std::move(moves));
      continue;
    }
    for (const wire::Admission& admission : message->plan().admissions()) {
      if (admission.drops_spec()) workers_[member].specs.erase(admission.request());
    }
    workers_[member].outbox->Send(message);
  }
}

void WorkerGroup::Broadcast(wire::CoordinatorMessage message) const {
  Broadcast(std::make_shared<const wire::CoordinatorMessage>(std::move(message)));
}

void WorkerGroup::Broadcast(const std::shared_ptr<const wire::CoordinatorMessage>& message) const {
  for (const Worker& worker : workers_) {
    if (worker.outbox) worker.outbox->Send(message);
  }
}

void WorkerGroup::OnMessage(int member, wire::WorkerMessage& message) {
  workers_[member].silent_beats = 0;
  if (message.has_store_entry()) {
    wire::CoordinatorMessage relayed;
    *relayed.mutable_store_entry() = message.store_entry();
    Broadcast(relayed);
  } else if (message.has_check()) {
    OnCheck(member, message.check().form());
  } else if (message.has_ready()) {
    OnReady(member, message.ready());
  } else if (message.has_plan_done()) {
    OnReport(member, std::move(*message.mutable_plan_done()));
  } else if (message.has_image()) {
    if (message.image().preview_steps() == 0) restarts_ = 0;
    context_.listener.OnImage(std::move(*message.mutable_image()));
  } else if (message.has_piece()) {
    if (message.piece().ending() != v1::ENDING_UNSPECIFIED) restarts_ = 0;
    context_.listener.OnPiece(message.piece());
  } else if (message.has_answer()) {
    context_.listener.OnAnswer(index_, message.answer());
  } else if (message.has_model_report()) {
    context_.listener.OnModelReport(index_, member, message.model_report());
  } else if (message.has_failure()) {
    const absl::Status cause(static_cast<absl::StatusCode>(message.failure().code()),
                             message.failure().message());
    absl::IsResourceExhausted(cause) ? Fail({cause, Fault::kOutOfMemory})
                                     : FailShortly({cause, Fault::kError});
  }
}

void WorkerGroup::OnCheck(int member, const std::string& form) {
  // The blame for a failure that is on its way must stay where it is.
  if (state_ != State::kLoading || failure_) return;
  const auto refuse = [&](const std::string& why) {
    suspect_.clear();
    Fail(Unexplained(member, absl::StrCat("would check the form \"", form, "\", ", why)));
  };
  if (!IsFormName(form)) return refuse("which is not up to 64 of a-z, 0-9 and _");
  if (left_out_.contains(form)) return refuse("which is left out");
  workers_[member].announced = form;
  for (const Worker& each : workers_) {
    if (each.announced.value_or(form) == form) continue;
    return refuse(absl::StrCat("and another rank \"", *each.announced,
                               "\": give a replica GPUs of one kind, or use --kernels reference"));
  }
  if (std::ranges::any_of(workers_, [](const Worker& each) { return !each.announced; })) return;
  for (Worker& each : workers_) each.announced.reset();
  suspect_ = form;
  stalled_ = absl::ZeroDuration();
  wire::CoordinatorMessage answer;
  answer.mutable_check()->set_form(form);
  Broadcast(answer);
}

void WorkerGroup::OnReady(int member, const wire::Ready& ready) {
  workers_[member].ready = ready;
  OnUsage(member, ready.usage());
  const auto is_ready = [](const Worker& each) { return each.ready.has_value(); };
  if (failure_ || !std::ranges::all_of(workers_, is_ready) || !CheckFiles()) return;
  if (kDtypes.contains(ready.dtype())) dtype_ = kDtypes.at(ready.dtype());
  Enter(State::kServing);
  suspect_.clear();
  has_served_ = true;
  failed_starts_ = 0;
  std::vector<wire::Ready> ranks(workers_.size());
  std::ranges::transform(workers_, ranks.begin(),
                         [](Worker& each) { return *std::move(each.ready); });
  context_.listener.OnGroupUp(index_, ranks);
}

bool WorkerGroup::CheckFiles() {
  std::map<int, ServedFiles::Files> by_rank;
  for (int member = 0; member < std::ssize(workers_); ++member)
    by_rank[RankOf(member)] = workers_[member].ready->files();
  const std::optional<ServedFiles::Refusal> refusal = context_.files->Admit(by_rank);
  if (!refusal) return true;
  workers_[refusal->rank - RankOf(0)].outbox->Finish(refusal->cause);
  suspect_.clear();
  failed_starts_ = kManyFailedStarts;  // Another try would read the same.
  Fail({refusal->cause});
  return false;
}

bool WorkerGroup::HasOnDevice(ModelId model) const {
  return serving() && std::ranges::any_of(workers_, [&](const Worker& each) {
           return std::ranges::count(each.resident_models, model) > 0;
         });
}

void WorkerGroup::ForgetModel(ModelId model) {
  for (Worker& worker : workers_) std::erase(worker.resident_models, model);
}

void WorkerGroup::OnReport(int member, wire::PlanDone report) {
  if (!plans_.Awaits(member, report.sequence()))
    return Fail(Unexplained(member, "reported a plan that it was not given"));
  OnUsage(member, report.usage());
  workers_[member].load.Record(absl::Seconds(report.busy_seconds()), absl::Now());
  const int rank = RankOf(member);
  context_.metrics.RecordRankStep(rank, context_.options.layout.mesh.Locate(rank).pipeline, report);
  if (context_.trace != nullptr) context_.trace->Add(rank, report);
  if (const std::optional<FinishedPlan> plan = plans_.OnReport(member, std::move(report)))
    context_.listener.OnPlanDone(index_, *plan);
}

void WorkerGroup::OnUsage(int member, const wire::Usage& usage) {
  workers_[member].memory = usage.memory();
  workers_[member].resident_models.assign(usage.resident_models().begin(),
                                          usage.resident_models().end());
  context_.metrics.RecordUsage(RankOf(member), usage);
}

void WorkerGroup::OnGone(int member, const std::string& how) {
  if (context_.options.spawns_workers() || state_ != State::kGathering) {
    return FailShortly(Unexplained(member, how));
  }
  // The others know nothing of it yet, so its place is just free again.
  std::exchange(workers_[member], {}).outbox->Finish(absl::AbortedError(how));
}

void WorkerGroup::OnExit(int member, const Exit& exit) {
  if (state_ == State::kStopped) return;
  workers_[member].process.reset();
  if (state_ == State::kEnding) return RestartOnceEmpty();
  Failure failure = Unexplained(member, exit.ToString());
  failure.has_crashed = exit.signal != SIGKILL && exit.signal != SIGTERM;
  Fail(std::move(failure));
}

void WorkerGroup::Beat() {
  const absl::Duration silence = context_.options.timeouts.silence;
  if (state_ == State::kEnding) stalled_ += silence / kBeatsPerTimeout;
  if (state_ == State::kEnding && stalled_ > context_.options.timeouts.patience()) {
    stalled_ = absl::ZeroDuration();
    const std::string stuck = absl::StrCat("a killed worker of replica ", index_,
                                           " does not exit, after: ", failure_->cause.message());
    Warn(stuck);
    context_.listener.OnStartFailed(absl::InternalError(stuck), has_served_);
  }
  if (!is_live()) return;
  wire::CoordinatorMessage heartbeat;
  heartbeat.mutable_heartbeat();
  Broadcast(heartbeat);
  for (int member = 0; member < std::ssize(workers_); ++member) {
    if (workers_[member].outbox && workers_[member].silent_beats++ == kBeatsPerTimeout) {
      OnGone(member, "was silent for " + absl::FormatDuration(silence));
    }
  }
  if (const std::optional<Failure> overdue = Overdue()) return Fail(*overdue);
  stalled_ += silence / kBeatsPerTimeout;
  plans_.Age(silence / kBeatsPerTimeout);
}

std::optional<WorkerGroup::Failure> WorkerGroup::Overdue() const {
  const Timeouts& timeouts = context_.options.timeouts;
  const auto check = [&](absl::Duration limit, const char* what) -> std::optional<Failure> {
    if ((serving() ? plans_.LongestWait() : stalled_) < limit) return std::nullopt;
    return Failure{absl::InternalError(absl::StrCat(what, absl::FormatDuration(limit)))};
  };
  if (serving()) return check(timeouts.step, "a step took longer than --step-timeout, ");
  if (!suspect_.empty()) {
    // Recorded transfers fail by hanging, and have nothing to compile or tune.
    return check(suspect_ == kGraphTransfers ? timeouts.silence : timeouts.patience(),
                 "its check took longer than ");
  }
  if (state_ == State::kLoading) {
    return check(timeouts.start, "loading took longer than --start-timeout, ");
  }
  if (!context_.options.spawns_workers()) return std::nullopt;
  return check(has_served_ ? timeouts.patience() : timeouts.start,
               "a new worker did not call within ");
}

void WorkerGroup::FailShortly(const Failure& failure) {
  if (!failure_ || (failure_->fault == Fault::kError && failure.fault == Fault::kUnexplained)) {
    failure_ = failure;
  }
  context_.loop.PostAfter(kTimeForCauses, [this, start = starts_] {
    if (start != starts_ || !is_live()) return;
    // So may an error come of a rank that is cut off, and about to be found silent.
    const auto is_fading = [](const Worker& each) { return each.silent_beats > 2; };
    if (std::ranges::any_of(workers_, is_fading)) failure_->fault = Fault::kUnexplained;
    Fail(*failure_);
  });
}

void WorkerGroup::Fail(Failure failure) {
  failure_ = std::move(failure);
  const bool was_serving = serving();
  Enter(State::kEnding);
  for (const Worker& worker : workers_) {
    if (worker.process) worker.process->Kill();
    if (worker.outbox) worker.outbox->Finish(absl::AbortedError(failure_->cause.message()));
  }
  // Another process may hold the memory, which says nothing of the form.
  if (absl::IsResourceExhausted(failure_->cause)) suspect_.clear();
  if (was_serving) {
    context_.listener.OnGroupDown(index_, *failure_);
  } else if (!suspect_.empty()) {
    LeaveOut(suspect_, failure_->cause);
  } else {
    ++failed_starts_;
  }
  RestartOnceEmpty();
}

void WorkerGroup::LeaveOut(const std::string& form, const absl::Status& cause) {
  const std::string& reason = left_out_[form] = std::string(cause.message());
  context_.metrics.SetLeftOut(index_, form, true);
  Warn(absl::StrCat("replica ", index_, " starts again without the fused form ", form,
                    ", and will be slower: ", reason));
}

// The old processes must be gone first, or the new ones would find their GPUs full.
void WorkerGroup::RestartOnceEmpty() {
  if (std::ranges::any_of(workers_, [](const Worker& each) { return each.process != nullptr; })) {
    return;
  }
  for (Worker& worker : workers_) worker = {};
  Enter(State::kDown);
  if (!suspect_.empty()) {
    context_.loop.Post([this] { Start(); });
    return;
  }
  if (context_.options.spawns_workers() && (!has_served_ || failed_starts_ >= kManyFailedStarts)) {
    context_.listener.OnStartFailed(failure_->cause, has_served_);
    if (!has_served_) return;
  }
  const absl::Duration pause =
      std::min(kFirstBackoff * std::exp2(std::max(restarts_++, 0)), kLongestBackoff);
  Warn(absl::StrCat("restarting replica ", index_, " in ", absl::FormatDuration(pause), ": ",
                    failure_->cause.message()));
  context_.metrics.RecordRestart();
  context_.loop.PostAfter(pause, [this] { Start(); });
}

void WorkerGroup::Describe(v1::ClusterInfo& info) const {
  if (dtype_) info.set_dtype(SpellDtype({*dtype_, context_.options.precision.quantize}));
  for (const auto& [form, reason] : left_out_) {
    v1::LeftOutForm& out = *info.add_left_out();
    out.set_replica(index_);
    out.set_form(form);
    out.set_reason(reason);
  }
  for (int member = 0; member < std::ssize(workers_); ++member) {
    const Worker& worker = workers_[member];
    const ClusterOptions& options = context_.options;
    v1::WorkerInfo& out = *info.add_workers();
    out.set_rank(RankOf(member));
    out.set_replica(index_);
    out.set_pid(worker.process ? worker.process->pid() : worker.hello.pid());
    out.set_host(worker.hello.host());
    const int gpu = options.spawns_workers() ? options.device_indices[RankOf(member)]
                                             : worker.hello.device_index();
    out.set_device(options.device == DeviceKind::kCpu ? "cpu" : absl::StrCat("cuda:", gpu));
    out.set_ready(serving());
    *out.mutable_memory() = worker.memory;
    out.set_load(worker.load.Share(absl::Now()));
    if (const auto step = serving() ? plans_.StepOf(member) : std::nullopt) {
      out.set_model(step->model_name);
      for (int i = 0; i < step->team.size; ++i) out.add_team_ranks(RankOf(step->team.first + i));
    }
    const Coordinates at = options.layout.mesh.Locate(RankOf(member));
    v1::Place& place = *out.mutable_place();
    place.set_cfg(at.cfg);
    place.set_pipeline(at.pipeline);
    place.set_patch(at.patch);
    place.set_sequence(at.sequence);
    place.set_tensor(at.tensor);
  }
}

}  // namespace tessera::server
