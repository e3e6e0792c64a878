#include "server/cluster/coordinator.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/launch/worker_environment.h"
#include "common/model_files/model_fingerprint.h"

namespace tessera::server {
namespace {

int IndexIn(const std::pair<const JobId, std::shared_ptr<OpenRequest>>& request, JobId job) {
  return static_cast<int>(job - request.first);
}

}  // namespace

Coordinator::Coordinator(ClusterOptions options, EventLoop& loop, Metrics& metrics, Hooks hooks)
    : options_(std::move(options)),
      loop_(loop),
      metrics_(metrics),
      hooks_(std::move(hooks)),
      scheduler_({.groups = options_.layout.mesh.replica,
                  .stages = options_.layout.mesh.pipeline,
                  .micro_batches = options_.layout.micro_batch_count(),
                  .max_batch = options_.max_batch,
                  .max_queue = options_.limits.queue,
                  .has_several_keys = options_.limits.has_several_keys,
                  .teams = options_.layout.elastic ? TeamsOf(options_.layout) : std::vector<Team>(),
                  .measures_steps = options_.measures_steps}) {}

void Coordinator::Start(const WorkerEndpoint& endpoint) {
  if (!options_.trace_file.empty()) {
    trace_ = std::make_unique<TraceFile>(options_.trace_file, options_.layout.mesh.size());
  }
  const WorkerGroup::Context context = {options_, loop_, metrics_, *this, trace_.get(), endpoint};
  for (int index = 0; index < options_.layout.mesh.replica; ++index) {
    groups_.push_back(std::make_unique<WorkerGroup>(index, context));
    groups_.back()->Start();
  }
  CountGroups();
  Every(options_.timeouts.silence / kBeatsPerTimeout, &Coordinator::Beat);
  Every(absl::Milliseconds(250), &Coordinator::AttendToWaitingClients);
}

void Coordinator::Every(absl::Duration period, void (Coordinator::*chore)()) {
  loop_.PostAfter(period, [=, this] {
    (this->*chore)();
    Every(period, chore);
  });
}

void Coordinator::Beat() {
  for (const auto& group : groups_) group->Beat();
  loader_.Beat();
  down_for_ = readiness().ok() ? absl::ZeroDuration()
                               : down_for_ + options_.timeouts.silence / kBeatsPerTimeout;
}

void Coordinator::AttendToWaitingClients() {
  for (const JobId id : std::set(backed_up_)) SetBackedUp(id, requests_.at(id)->is_backed_up());
  Dispatch();
  for (const auto& [id, position] : positions_.Tick(scheduler_)) {
    if (const auto request = requests_.find(id); request != requests_.end())
      request->second->SendQueuePosition(position);
  }
}

void Coordinator::Drain() {
  is_stopping_ = true;
  availability_ = absl::UnavailableError("the server is stopping");
  hooks_.on_change();
}

void Coordinator::Stop() {
  Drain();
  is_stopped_ = true;
  loader_.Stop(availability_);
  pending_.EndAll(availability_);
  while (!requests_.empty()) Finish(requests_.begin(), availability_);
  for (const auto& group : groups_) group->Stop();
  for (int group = 0; group < std::ssize(groups_); ++group) questions_.OnGroupDown(group);
}

absl::Status Coordinator::CloseTrace() {
  return trace_ ? trace_->Close(absl::Seconds(5)) : absl::OkStatus();
}

absl::Status Coordinator::readiness() const {
  if (!availability_.ok() || std::ranges::any_of(groups_, &WorkerGroup::serving))
    return availability_;
  return absl::UnavailableError("no workers are ready");
}

absl::StatusOr<WorkerInbox> Coordinator::Attach(const wire::Hello& hello,
                                                const WorkerOutbox& outbox) {
  const Mesh& mesh = options_.layout.mesh;
  std::string reason;
  if (hello.version() != TESSERA_VERSION) {
    reason =
        absl::StrCat("it is Tessera ", hello.version(), " and the server is ", TESSERA_VERSION);
  } else if (hello.model_fingerprint() != options_.model_fingerprint) {
    reason = absl::StrCat("its model files or use of --lora-dir differ from the server's: see ",
                          FirstDifference(hello.model_fingerprint(), options_.model_fingerprint));
  } else if (hello.rank() < 0 || hello.rank() >= mesh.size()) {
    reason = absl::StrCat("the server's --parallel has ranks 0 to ", mesh.size() - 1);
  } else if (groups_.empty()) {
    return absl::UnavailableError("the server is starting");
  } else {
    return groups_[hello.rank() / mesh.group_size()]->Attach(hello, outbox);
  }
  const std::string refusal = absl::StrCat("rank ", hello.rank(), " is refused: ", reason);
  Warn(refusal, {{"host", hello.host()}});
  return absl::FailedPreconditionError(refusal);
}

v1::ClusterInfo Coordinator::Describe() const {
  v1::ClusterInfo info;
  info.set_version(TESSERA_VERSION);
  info.set_layout(options_.layout.mesh.ToString());
  if (!options_.model_chooses_dtype) info.set_dtype(SpellDtype(options_.precision));
  info.set_quantize(Spell(options_.precision.quantize, kQuantizations));
  info.set_kernels(Spell(options_.kernels, kKernels));
  for (const auto& group : groups_) group->Describe(info);
  info.set_elastic(options_.layout.elastic);
  models_.Describe(info);
  info.set_queued_images(places_.queued());
  info.set_running_images(scheduler_.running());
  return info;
}

void Coordinator::CountGroups() {
  const auto up = static_cast<int>(std::ranges::count_if(groups_, &WorkerGroup::serving));
  metrics_.SetGroups(up, options_.layout.mesh.replica - up);
}

void Coordinator::CountLoad() {
  metrics_.SetLoad(places_.queued(), scheduler_.running());
  for (const auto& [key, jobs] : places_.TakeQueuedByKey()) metrics_.SetQueued(key, jobs);
}

void Coordinator::OnGroupUp(int group, const std::vector<wire::Ready>& ranks) {
  ServedModel& model = *models_.default_model();
  model.Learn(group, ranks, options_);
  if (!is_stopping_) availability_ = absl::OkStatus();
  scheduler_.AddModel(model.id, model.step_times, model.info->task() == v1::TASK_TEXT);
  scheduler_.OnGroupUp(group);
  loader_.OnGroupUp(group, ranks);
  lora_holds_.OnModelRead(model.id);
  CountGroups();
  Dispatch();
  hooks_.on_change();
}

void Coordinator::OnGroupDown(int group, const WorkerGroup::Failure& failure) {
  const std::optional<JobId> blamed = scheduler_.OnGroupDown(group, failure.fault, absl::Now());
  if (blamed) {
    groups_[group]->ResetBackoff();
    Finish(requests_.find(*blamed),
           {failure.cause.code(),
            absl::StrCat("this request brought the workers down while it ran alone: ",
                         failure.cause.message())});
  }
  loader_.OnGroupDown(group, failure, /*is_explained=*/blamed.has_value());
  questions_.OnGroupDown(group);
  CountGroups();
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnStartFailed(const absl::Status& cause, bool has_served) {
  if (!has_served || std::ranges::none_of(groups_, &WorkerGroup::serving)) hooks_.on_fatal(cause);
}

void Coordinator::OnPlanDone(int group, const FinishedPlan& plan) {
  const wire::PlanDone& report = plan.report;
  scheduler_.OnPlanDone(group,
                        {.team = plan.team,
                         .memory_share = report.memory_share(),
                         .held_memory_share = report.held_memory_share(),
                         .step_seconds = report.step_seconds(),
                         .admission_seconds = report.text_encode_seconds(),
                         .swap_seconds = report.swap_seconds(),
                         .resident_models = plan.resident_models},
                        absl::Now());
  if (!plan.model_name.empty()) metrics_.RecordPlan(plan.model_name, plan.ranks, report);
  for (const auto& [job, cause] : lora_holds_.OnPlanDone(report)) {
    if (const auto request = RequestOf(job); request != requests_.end()) Finish(request, cause);
  }
  for (const auto& [job, reason] : report.refusals()) {
    if (const auto request = RequestOf(job); request != requests_.end())
      Finish(request, absl::InvalidArgumentError(reason));
  }
  std::set<OpenRequest*> advanced;
  for (const wire::JobProgress& progress : report.progress()) {
    const auto request = RequestOf(progress.job());
    if (request == requests_.end()) continue;
    request->second->RecordStep(IndexIn(*request, progress.job()), progress, report);
    scheduler_.OnProgress(progress.job(), progress.completed_steps(), progress.total_steps());
    advanced.insert(request->second.get());
  }
  for (OpenRequest* request : advanced) request->SendProgress(report.step_seconds());
  for (const wire::JobProgress& progress : report.progress()) TryDeliver(progress.job());
  Dispatch();
}

void Coordinator::OnImage(wire::EncodedImage image) {
  const JobId job = image.job();
  const auto request = RequestOf(job);
  if (request == requests_.end()) return;
  if (image.error().empty() || image.preview_steps() > 0) {
    request->second->RecordImage(IndexIn(*request, job), std::move(image));
    TryDeliver(job);
  } else {
    Finish(request, absl::InternalError(image.error()));
  }
  Dispatch();
}

void Coordinator::OnPiece(const wire::Piece& piece) {
  const auto request = RequestOf(piece.job());
  if (request == requests_.end()) return;
  if (piece.error().empty()) {
    if (request->second->RecordPiece(piece)) metrics_.RecordToken(request->second->model()->name);
    TryDeliver(piece.job());
  } else {
    Finish(request, absl::InternalError(piece.error()));
  }
  Dispatch();
}

void Coordinator::OnAnswer(int group, const wire::Answer& answer) {
  questions_.OnAnswer(group, answer);
  Dispatch();
}

void Coordinator::OnModelReport(int group, int member, const wire::ModelReport& report) {
  loader_.OnReport(group, member, report);
  Dispatch();
}

bool Coordinator::IsInUse(int group, ModelId model) const {
  return scheduler_.HasJobsOf(group, model) || questions_.AwaitsAnswer(group, model);
}

Coordinator::Requests::iterator Coordinator::RequestOf(JobId job) {
  const auto after = requests_.upper_bound(job);
  if (after == requests_.begin()) return requests_.end();
  const auto request = std::prev(after);
  return job < request->first + request->second->jobs() ? request : requests_.end();
}

void Coordinator::TryDeliver(JobId job) {
  const auto request = RequestOf(job);
  if (request == requests_.end()) return;
  const std::optional<v1::Timings> timings = request->second->TryDeliver(IndexIn(*request, job));
  if (!timings) return;
  metrics_.RecordImage(request->second->model()->name, *timings);
  latest_job_time_ = absl::Seconds(timings->denoise_seconds());
  scheduler_.OnDelivered(job);
  if (request->second->all_delivered()) return Finish(request, absl::OkStatus());
  if (request->second->is_backed_up()) SetBackedUp(request->first, true);
}

void Coordinator::Dispatch() {
  if (is_stopped_) return;
  loader_.Advance();
  for (const Plan& plan : scheduler_.TakePlans(absl::Now())) Send(plan);
  CountLoad();
}

void Coordinator::Send(const Plan& plan) {
  WorkerGroup& group = *groups_[plan.group];
  wire::Plan message;
  message.set_team(plan.team);
  message.set_model(plan.model);
  message.mutable_removals()->Add(plan.removals.begin(), plan.removals.end());
  const auto introduce = [&](JobId job, const OpenRequest& request, wire::Admission& admission) {
    group.ProvideSpec(plan.team, request.spec_message());
    admission.set_job(job);
    admission.set_request(request.spec().request());
    lora_holds_.OnAdmission(plan.model, request.spec(), admission);
  };
  for (const auto& [job, from_team] : plan.moves) {
    wire::Move& move = *message.add_moves();
    move.set_from_team(from_team);
    introduce(job, *RequestOf(job)->second, *move.mutable_admission());
    metrics_.RecordMove(group.team(from_team).size, group.team(plan.team).size);
  }
  for (const auto& [job, waited] : plan.admissions) {
    const auto& [id, request] = *RequestOf(job);
    wire::Admission& admission = *message.add_admissions() =
        request->Admit(static_cast<int>(job - id), waited);
    introduce(job, *request, admission);
    // A job that may move needs its spec again.
    admission.set_drops_spec(!options_.layout.elastic && job + 1 == id + request->jobs());
    loader_.OnAdmission(plan.model);
    metrics_.RecordAdmission(request->model()->name, waited);
  }
  for (const std::vector<JobId>& jobs : plan.micro_batches)
    message.add_micro_batches()->mutable_jobs()->Add(jobs.begin(), jobs.end());
  const bool has_step = !plan.micro_batches.empty();
  group.Send(std::move(message),
             has_step ? RequestOf(plan.micro_batches[0][0])->second->model()->name : "");
}

}  // namespace tessera::server
