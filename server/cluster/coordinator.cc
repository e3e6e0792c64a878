#include "server/cluster/coordinator.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/log.h"
#include "common/worker_environment.h"
#include "server/cluster/served_model.h"

namespace tessera::server {
namespace {

int IndexIn(const std::pair<const JobId, std::unique_ptr<OpenRequest>>& request, JobId job) {
  return static_cast<int>(job - request.first);
}

// How the one line of each request begins.
LogFields OutcomeFields(const std::string& id, const absl::Status& outcome) {
  LogFields fields = {{"request_id", id}, {"status", absl::StatusCodeToString(outcome.code())}};
  if (!outcome.message().empty()) fields.emplace_back("error", outcome.message());
  return fields;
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
                  .max_batch = options_.max_batch}) {}

void Coordinator::Start(const WorkerDoor& door) {
  if (!options_.trace_file.empty()) {
    trace_ = std::make_unique<TraceFile>(options_.trace_file, options_.layout.mesh.size());
  }
  const WorkerGroup::Context context = {options_, loop_, metrics_, *this, trace_.get(), door};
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
  down_for_ = readiness().ok() ? absl::ZeroDuration()
                               : down_for_ + options_.timeouts.silence / kBeatsPerTimeout;
}

void Coordinator::AttendToWaitingClients() {
  std::erase_if(paused_, [&](JobId request) {
    if (requests_.at(request)->is_backed_up()) return false;
    scheduler_.SetPaused(request, false);
    return true;
  });
  Dispatch();
  int position = 0;
  for (const JobId request : scheduler_.WaitingRequests()) {
    requests_.at(request)->SendQueuePosition(++position);
  }
}

void Coordinator::Drain() {
  is_stopping_ = true;
  model_ = absl::UnavailableError("the server is stopping");
  hooks_.on_change();
}

void Coordinator::Stop() {
  Drain();
  is_stopped_ = true;
  while (!requests_.empty()) Finish(requests_.begin(), model_.status());
  for (const auto& group : groups_) group->Stop();
}

absl::Status Coordinator::readiness() const {
  if (!model_.ok() || std::ranges::any_of(groups_, &WorkerGroup::serving)) return model_.status();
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
    reason = absl::StrCat(
        "its model, VAE, ControlNets or use of --lora-dir differ from the server's (fingerprint ",
        hello.model_fingerprint(), ", not ", options_.model_fingerprint, ")");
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

template <typename Kind, typename Response, typename Checked>
void Coordinator::Open(const CallFor<Response>& call, absl::StatusOr<Checked> order) {
  absl::Status status = order.status();
  // Its pictures may have been decoding for a while.
  if (is_stopped_) status.Update(model_.status());
  if (call.reply->is_abandoned()) status.Update(absl::CancelledError());
  if (status.ok()) {
    auto request = std::make_unique<Kind>(call, *std::move(order), absl::Now());
    status = CheckRoomFor(request->jobs());
    if (status.ok()) return Enqueue(std::move(request));
  }
  metrics_.RecordRequest(status, absl::ZeroDuration());
  Log("request refused", OutcomeFields(call.id, status));
  call.reply->Finish(status);
}

void Coordinator::Submit(const Call& call, absl::StatusOr<Order> order) {
  if (order.ok() && model_.ok()) {
    if (absl::Status fits = memory_limit_.Check(*order, model_->limits()); !fits.ok()) order = fits;
  }
  Open<Generation>(call, std::move(order));
}

void Coordinator::Submit(const CompletionCall& call, absl::StatusOr<TextOrder> order) {
  Open<Completion>(call, std::move(order));
}

absl::Status Coordinator::CheckRoomFor(int jobs) const {
  // A request may as well wait out a restart, but past that another server is its better chance.
  if (down_for_ > options_.timeouts.patience() && !is_stopping_ && !readiness().ok())
    return readiness();
  // An empty queue takes any request, or one larger than the queue could never be served.
  if (scheduler_.queued() == 0 || scheduler_.queued() + jobs <= options_.limits.queue)
    return absl::OkStatus();
  // By then a running job is likely to have given up its seat.
  return OverloadedError(
      absl::StrCat("the queue is full: ", scheduler_.queued(), " jobs wait and the limit is ",
                   options_.limits.queue, "; try again later"),
      std::clamp(latest_job_time_, absl::Milliseconds(100), absl::Seconds(30)));
}

void Coordinator::Enqueue(std::unique_ptr<OpenRequest> request) {
  const JobId id = std::exchange(next_job_, next_job_ + request->jobs());
  scheduler_.Submit(id, request->DemandOn(options_.layout), request->arrival());
  OpenRequest& open = *(requests_[id] = std::move(request));
  Dispatch();
  const std::vector<JobId> waiting = scheduler_.WaitingRequests();
  const auto place = std::ranges::find(waiting, id);
  open.SendQueuePosition(place == waiting.end() ? 0
                                                : static_cast<int>(place - waiting.begin()) + 1);
}

void Coordinator::Cancel(const std::shared_ptr<const void>& reply) {
  const auto request = std::find_if(requests_.begin(), requests_.end(), [&](const auto& entry) {
    return entry.second->client() == reply.get();
  });
  if (request == requests_.end()) return;
  Finish(request, absl::CancelledError());
  Dispatch();
}

v1::ClusterInfo Coordinator::Describe() const {
  v1::ClusterInfo info;
  info.set_version(TESSERA_VERSION);
  info.set_layout(options_.layout.mesh.ToString());
  info.set_dtype(SpellDtype(options_.precision));
  info.set_quantize(Spell(options_.precision.quantize, kQuantizations));
  info.set_kernels(Spell(options_.kernels, kKernels));
  for (const auto& group : groups_) group->Describe(info);
  info.set_queued_images(scheduler_.queued());
  info.set_running_images(scheduler_.running());
  return info;
}

void Coordinator::CountGroups() {
  const auto up = static_cast<int>(std::ranges::count_if(groups_, &WorkerGroup::serving));
  metrics_.SetGroups(up, options_.layout.mesh.replica - up);
}

void Coordinator::OnGroupUp(int group, const v1::ModelInfo& model) {
  memory_limit_.Set(group, groups_[group]->StageShapes());
  if (!is_stopping_) model_ = AsServed(model, options_, memory_limit_);
  scheduler_.OnGroupUp(group);
  CountGroups();
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnGroupDown(int group, const WorkerGroup::Failure& failure) {
  if (const auto blamed = scheduler_.OnGroupDown(group, failure.fault, absl::Now())) {
    Finish(requests_.find(*blamed),
           {failure.cause.code(),
            absl::StrCat("this request brought the workers down, also when replayed alone: ",
                         failure.cause.message())});
  }
  CountGroups();
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnStartFailed(const absl::Status& cause, bool has_served) {
  if (!has_served || std::ranges::none_of(groups_, &WorkerGroup::serving)) hooks_.on_fatal(cause);
}

void Coordinator::OnPlanDone(int group, const wire::PlanDone& report) {
  scheduler_.OnPlanDone(group, report.memory_share(), report.held_memory_share());
  metrics_.RecordPlan(report);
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

void Coordinator::OnPicture(wire::Picture picture) {
  const JobId job = picture.job();
  const auto request = RequestOf(job);
  if (request == requests_.end()) return;
  if (picture.error().empty() || picture.preview_steps() > 0) {
    request->second->RecordPicture(IndexIn(*request, job), std::move(picture));
    TryDeliver(job);
  } else {
    Finish(request, absl::InternalError(picture.error()));
  }
  Dispatch();
}

void Coordinator::OnPiece(const wire::Piece& piece) {
  const auto request = RequestOf(piece.job());
  if (request == requests_.end()) return;
  if (piece.error().empty()) {
    if (request->second->RecordPiece(piece)) metrics_.RecordToken();
    TryDeliver(piece.job());
  } else {
    Finish(request, absl::InternalError(piece.error()));
  }
  Dispatch();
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
  metrics_.RecordPicture(*timings);
  latest_job_time_ = absl::Seconds(timings->denoise_seconds());
  scheduler_.OnDelivered(job);
  if (request->second->all_delivered()) return Finish(request, absl::OkStatus());
  if (!request->second->is_backed_up()) return;
  scheduler_.SetPaused(request->first, true);
  paused_.insert(request->first);
}

void Coordinator::Finish(Requests::iterator request, const absl::Status& status) {
  const auto& [id, open] = *request;
  scheduler_.Remove(id);
  paused_.erase(id);
  const absl::Time now = absl::Now();
  const absl::Duration duration = now - open->arrival();
  metrics_.SetLoad(scheduler_.queued(), scheduler_.running());
  metrics_.RecordRequest(status, duration);
  LogFields fields = OutcomeFields(open->id(), status);
  fields.emplace_back("seconds", absl::StrFormat("%.3f", absl::ToDoubleSeconds(duration)));
  std::ranges::move(open->Describe(options_.log_prompts), std::back_inserter(fields));
  Log("request ended", fields);
  open->Finish(status, now);
  requests_.erase(request);
}

void Coordinator::Dispatch() {
  for (const Plan& plan : scheduler_.TakePlans(absl::Now())) {
    wire::Plan message;
    message.mutable_removals()->Add(plan.removals.begin(), plan.removals.end());
    for (const auto& [job, waited] : plan.admissions) {
      const auto request = RequestOf(job);
      wire::Admission& admission = *message.add_admissions();
      admission = request->second->Admit(IndexIn(*request, job), waited);
      admission.set_job(job);
      metrics_.RecordAdmission(waited);
    }
    for (const std::vector<JobId>& jobs : plan.micro_batches) {
      message.add_micro_batches()->mutable_jobs()->Add(jobs.begin(), jobs.end());
    }
    groups_[plan.group]->Send(std::move(message));
  }
  metrics_.SetLoad(scheduler_.queued(), scheduler_.running());
}

}  // namespace tessera::server
