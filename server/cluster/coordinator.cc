#include "server/cluster/coordinator.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/limits.h"
#include "common/text.h"

namespace tessera::server {
namespace {

int IndexIn(const std::pair<const JobId, Generation>& request, JobId job) {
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
                  .max_batch = options_.max_batch}) {}

void Coordinator::Start(const WorkerGroup::Rendezvous& rendezvous) {
  if (!options_.trace_file.empty()) {
    trace_ = std::make_unique<TraceFile>(options_.trace_file, options_.layout.mesh.size());
  }
  const WorkerGroup::Context context = {options_, loop_, metrics_, *this, trace_.get()};
  for (int index = 0; index < options_.layout.mesh.replica; ++index) {
    groups_.push_back(std::make_unique<WorkerGroup>(index, context, rendezvous));
    groups_.back()->Start();
  }
}

void Coordinator::Stop() {
  model_ = absl::UnavailableError("the server is stopping");
  while (!requests_.empty()) Finish(requests_.begin(), model_.status());
  for (const auto& group : groups_) group->Stop();
  hooks_.on_change();
}

WorkerInbox Coordinator::Attach(const wire::Hello& hello, const WorkerOutbox& outbox) {
  for (const auto& group : groups_) {
    if (WorkerInbox inbox = group->Attach(hello, outbox)) return inbox;
  }
  return nullptr;
}

void Coordinator::Submit(absl::StatusOr<Order> order, const ReplyOutbox& reply) {
  // An empty queue takes any request, or one larger than the queue could never be served.
  if (order.ok() && scheduler_.queued() > 0 &&
      scheduler_.queued() + order->count > options_.max_queue) {
    order = absl::ResourceExhaustedError(absl::StrCat("the queue is full: ", scheduler_.queued(),
                                                      " pictures wait and the limit is ",
                                                      options_.max_queue, "; try again later"));
  }
  if (!order.ok()) {
    metrics_.RecordRequest(order.status(), absl::ZeroDuration());
    return reply->Finish(order.status());
  }
  const absl::Time now = absl::Now();
  Generation& request = requests_.try_emplace(next_job_, *order, reply, now).first->second;
  request.SendProgress(/*step_seconds=*/0);
  for (int i = 0; i < order->count; ++i) {
    scheduler_.Submit(next_job_++, KeysFor(order->settings), now);
  }
  Dispatch();
}

void Coordinator::Cancel(const ReplyOutbox& reply) {
  const auto request = std::find_if(requests_.begin(), requests_.end(), [&](const auto& entry) {
    return entry.second.reply() == reply;
  });
  if (request == requests_.end()) return;
  Finish(request, absl::CancelledError());
  Dispatch();
}

v1::ClusterInfo Coordinator::Describe() const {
  v1::ClusterInfo info;
  info.set_version(TESSERA_VERSION);
  info.set_layout(options_.layout.mesh.ToString());
  info.set_dtype(Spell(options_.dtype, kDtypes));
  for (const auto& group : groups_) group->Describe(info);
  info.set_queued_images(scheduler_.queued());
  info.set_running_images(scheduler_.running());
  return info;
}

void Coordinator::OnGroupUp(int group, const v1::ModelInfo& model) {
  model_ = model;
  // By way of an entry in it, since the folder may be spelled "sdxl/" or ".".
  const auto entry = std::filesystem::absolute(options_.model / "unet").lexically_normal();
  model_->set_name(AsUtf8(entry.parent_path().filename()));
  model_->set_random_weights(options_.random_weights);
  v1::Limits& limits = *model_->mutable_limits();
  limits.set_max_side(kMaxSide);
  limits.set_max_pixels(kMaxPixels);
  limits.set_max_guidance(kMaxGuidance);
  limits.set_max_count(kMaxCount);
  limits.set_max_prompt_bytes(kMaxPromptBytes);
  scheduler_.OnGroupUp(group);
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnGroupDown(int group, const absl::Status& cause) {
  const absl::Status blame(
      cause.code(), absl::StrCat("the workers failed twice on this request: ", cause.message()));
  for (const JobId job : scheduler_.OnGroupDown(group, absl::Now())) {
    if (const auto request = RequestOf(job); request != requests_.end()) Finish(request, blame);
  }
  hooks_.on_change();
  Dispatch();
}

void Coordinator::OnGroupLost(const absl::Status& cause) { hooks_.on_fatal(cause); }

void Coordinator::OnPlanDone(int group, const wire::PlanDone& report) {
  scheduler_.OnPlanDone(group);
  metrics_.RecordPlan(report);
  std::set<Generation*> advanced;
  std::vector<JobId> finished;
  for (const wire::JobProgress& progress : report.progress()) {
    const auto request = RequestOf(progress.job());
    if (request == requests_.end()) continue;
    request->second.RecordStep(IndexIn(*request, progress.job()), progress, report);
    advanced.insert(&request->second);
    if (progress.completed_steps() == progress.total_steps()) finished.push_back(progress.job());
  }
  for (Generation* request : advanced) request->SendProgress(report.step_seconds());
  for (const JobId job : finished) {
    scheduler_.OnLastStep(job);
    TryDeliver(job);
  }
  Dispatch();
}

void Coordinator::OnPicture(wire::Picture picture) {
  const JobId job = picture.job();
  const auto request = RequestOf(job);
  if (request == requests_.end()) return;
  if (picture.error().empty()) {
    request->second.RecordPicture(IndexIn(*request, job), std::move(picture));
    TryDeliver(job);
  } else {
    Finish(request, absl::InternalError(picture.error()));
  }
  Dispatch();
}

Coordinator::Requests::iterator Coordinator::RequestOf(JobId job) {
  const auto after = requests_.upper_bound(job);
  if (after == requests_.begin()) return requests_.end();
  const auto request = std::prev(after);
  return job < request->first + request->second.order().count ? request : requests_.end();
}

BatchKeys Coordinator::KeysFor(const v1::Settings& settings) const {
  return [&layout = options_.layout, size = absl::StrCat(settings.width(), "x", settings.height())](
             int step) { return absl::StrCat(size, " ", layout.PhaseOf(step)); };
}

void Coordinator::TryDeliver(JobId job) {
  const auto request = RequestOf(job);
  const std::optional<v1::Timings> timings = request->second.TryDeliver(IndexIn(*request, job));
  if (!timings) return;
  metrics_.RecordPicture(*timings);
  scheduler_.Remove(job);
  if (request->second.all_delivered()) Finish(request, absl::OkStatus());
}

void Coordinator::Finish(Requests::iterator request, const absl::Status& status) {
  auto& [first_job, generation] = *request;
  for (int i = 0; i < generation.order().count; ++i) scheduler_.Remove(first_job + i);
  const absl::Time now = absl::Now();
  metrics_.RecordRequest(status, now - generation.arrival());
  metrics_.SetLoad(scheduler_.queued(), scheduler_.running());
  generation.Finish(status, now);
  requests_.erase(request);
}

void Coordinator::Dispatch() {
  for (const Plan& plan : scheduler_.TakePlans(absl::Now())) {
    wire::Plan message;
    message.mutable_removals()->Add(plan.removals.begin(), plan.removals.end());
    for (const auto& [job, waited] : plan.admissions) {
      const auto request = RequestOf(job);
      wire::Admission& admission = *message.add_admissions();
      admission = request->second.Admit(IndexIn(*request, job), waited);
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
