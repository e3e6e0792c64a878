#include "server/cluster/coordinator.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/launch/worker_environment.h"
#include "common/model_files/model_fingerprint.h"
#include "server/cluster/served_model.h"

namespace tessera::server {
namespace {

int IndexIn(const std::pair<const JobId, std::unique_ptr<OpenRequest>>& request, JobId job) {
  return static_cast<int>(job - request.first);
}

// How the one line of each request begins.
LogFields OutcomeFields(const std::string& id, const std::string& key,
                        const absl::Status& outcome) {
  LogFields fields = {{"request_id", id}, {"status", absl::StatusCodeToString(outcome.code())}};
  if (!outcome.message().empty()) fields.emplace_back("error", outcome.message());
  if (!key.empty()) fields.emplace_back("key", key);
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
                  .max_batch = options_.max_batch,
                  .max_queue = options_.limits.queue,
                  .has_several_keys = options_.limits.has_several_keys}) {}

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
  for (const auto& [id, position] : positions_.Tick(scheduler_)) {
    if (const auto request = requests_.find(id); request != requests_.end())
      request->second->SendQueuePosition(position);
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
  for (int group = 0; group < std::ssize(groups_); ++group) questions_.OnGroupDown(group);
}

absl::Status Coordinator::CloseTrace() {
  return trace_ ? trace_->Close(absl::Seconds(5)) : absl::OkStatus();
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

template <typename Kind, typename Response>
void Coordinator::Open(const CallFor<Response>& call, absl::StatusOr<JobSpec> spec) {
  absl::Status status = spec.status();
  // Its images may have been decoding for a while.
  if (is_stopped_) status.Update(model_.status());
  if (call.reply->is_abandoned()) status.Update(absl::CancelledError());
  if (status.ok()) {
    spec->set_request(next_job_);
    auto request = std::make_unique<Kind>(call, *std::move(spec), absl::Now());
    SchedulingInfo scheduling = request->SchedulingInfoFor(options_.layout);
    scheduling.api_key = call.key;
    if (request->spec().text_chunks() > 1)
      scheduling.held =
          scheduling.memory_cost() * memory_limit_.TextFactor(ShapeOf(request->spec()));
    status = CheckRoomFor(scheduling);
    if (status.ok()) return Enqueue(std::move(request), std::move(scheduling));
  }
  metrics_.RecordRequest(status, absl::ZeroDuration(), call.key);
  Log("request refused", OutcomeFields(call.id, call.key, status));
  call.reply->Finish(status);
}

void Coordinator::Submit(const Call& call, absl::StatusOr<JobSpec> spec) {
  if (!spec.ok()) return Open<Generation>(call, std::move(spec));
  const auto shared = std::make_shared<JobSpec>(*std::move(spec));
  // Only a UNet's prompts come in chunks.
  if (!model_.ok() || model_->band_multiple() == 0) return OpenIfItFits(call, shared);
  questions_.CountChunks(*shared, [this, call, shared](int chunks) {
    shared->set_text_chunks(chunks);
    OpenIfItFits(call, shared);
  });
}

void Coordinator::OpenIfItFits(const Call& call, const std::shared_ptr<JobSpec>& spec) {
  const absl::Status fits =
      model_.ok() ? memory_limit_.Check(ShapeOf(*spec), model_->limits()) : absl::OkStatus();
  if (!fits.ok()) return Open<Generation>(call, fits);
  // An admission would read what its rank lacks, and all the group's steps would wait for that.
  questions_.ReadLoras(spec->generate(),
                       [this, call, spec] { Open<Generation>(call, std::move(*spec)); });
}

void Coordinator::Submit(const CompletionCall& call, absl::StatusOr<JobSpec> spec) {
  Open<Completion>(call, std::move(spec));
}

absl::Status Coordinator::CheckRoomFor(const SchedulingInfo& scheduling) const {
  // A request may as well wait out a restart, but past that another server is its better chance.
  if (down_for_ > options_.timeouts.patience() && !is_stopping_ && !readiness().ok())
    return readiness();
  const FairShare& places = scheduler_.places(scheduling.priority);
  // An empty queue takes any request, or one larger than the queue could never be served.
  if (places.total() == 0 || places.HasRoom(scheduling.api_key, scheduling.count))
    return absl::OkStatus();
  const std::string why =
      places.total() + scheduling.count > places.capacity()
          ? absl::StrCat(": ", places.total(), " jobs wait and the limit is ", places.capacity())
          : absl::StrCat(" for this API key: ", places.held(scheduling.api_key),
                         " of its jobs wait, and it may hold no more of the ", places.capacity(),
                         " places than it leaves free");
  // By then a running job is likely to have given up its slot.
  return OverloadedError(absl::StrCat("the queue is full", why, "; try again later"),
                         std::clamp(latest_job_time_, absl::Milliseconds(100), absl::Seconds(30)));
}

void Coordinator::Enqueue(std::unique_ptr<OpenRequest> request, SchedulingInfo scheduling) {
  const JobId id = std::exchange(next_job_, next_job_ + request->jobs());
  scheduler_.Submit(id, std::move(scheduling), request->arrival());
  by_client_[request->client()] = id;
  OpenRequest& open = *(requests_[id] = std::move(request));
  Dispatch();
  open.SendQueuePosition(scheduler_.PositionOf(id));
}

void Coordinator::Cancel(const std::shared_ptr<const void>& reply) {
  const auto client = by_client_.find(reply.get());
  if (client == by_client_.end()) return;
  Finish(requests_.find(client->second), absl::CancelledError());
  Dispatch();
}

v1::ClusterInfo Coordinator::Describe() const {
  v1::ClusterInfo info;
  info.set_version(TESSERA_VERSION);
  info.set_layout(options_.layout.mesh.ToString());
  if (!options_.model_chooses_dtype) info.set_dtype(SpellDtype(options_.precision));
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

void Coordinator::CountLoad() {
  metrics_.SetLoad(scheduler_.queued(), scheduler_.running());
  for (const auto& [key, jobs] : scheduler_.TakeQueuedByKey()) metrics_.SetQueued(key, jobs);
}

void Coordinator::OnGroupUp(int group, const v1::ModelInfo& model) {
  memory_limit_.Set(group, groups_[group]->StageShapes());
  if (!is_stopping_) model_ = AsServed(model, options_, memory_limit_);
  scheduler_.OnGroupUp(group);
  lora_holds_.OnGroupUp();
  CountGroups();
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnGroupDown(int group, const WorkerGroup::Failure& failure) {
  if (const auto blamed = scheduler_.OnGroupDown(group, failure.fault, absl::Now())) {
    groups_[group]->ResetBackoff();
    Finish(requests_.find(*blamed),
           {failure.cause.code(),
            absl::StrCat("this request brought the workers down while it ran alone: ",
                         failure.cause.message())});
  }
  questions_.OnGroupDown(group);
  CountGroups();
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnStartFailed(const absl::Status& cause, bool has_served) {
  if (!has_served || std::ranges::none_of(groups_, &WorkerGroup::serving)) hooks_.on_fatal(cause);
}

void Coordinator::OnPlanDone(int group, const wire::PlanDone& report) {
  scheduler_.OnPlanDone(
      group,
      {.memory_share = report.memory_share(), .held_memory_share = report.held_memory_share()},
      absl::Now());
  metrics_.RecordPlan(report);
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
  metrics_.RecordImage(*timings);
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
  lora_holds_.OnRequestEnded(id);
  for (const auto& group : groups_) group->DropSpec(id);
  paused_.erase(id);
  by_client_.erase(open->client());
  const absl::Time now = absl::Now();
  const absl::Duration duration = now - open->arrival();
  CountLoad();
  metrics_.RecordRequest(status, duration, open->key());
  LogFields fields = OutcomeFields(open->id(), open->key(), status);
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
      const auto& [id, request] = *RequestOf(job);
      groups_[plan.group]->ProvideSpec(request->spec_message());
      wire::Admission& admission = *message.add_admissions();
      admission = request->Admit(static_cast<int>(job - id), waited);
      admission.set_job(job);
      admission.set_request(id);
      admission.set_drops_spec(job + 1 == id + request->jobs());
      lora_holds_.OnAdmission(request->spec(), admission);
      metrics_.RecordAdmission(waited);
    }
    for (const std::vector<JobId>& jobs : plan.micro_batches) {
      message.add_micro_batches()->mutable_jobs()->Add(jobs.begin(), jobs.end());
    }
    groups_[plan.group]->Send(std::move(message));
  }
  CountLoad();
}

}  // namespace tessera::server
