// The part of Coordinator that takes requests in, holds them back and ends them.
#include <algorithm>
#include <iterator>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "server/cluster/coordinator.h"

namespace tessera::server {
namespace {

// How the one line of each request begins.
LogFields OutcomeFields(const std::string& id, const std::string& key, const std::string& model,
                        const absl::Status& outcome) {
  LogFields fields = {{"request_id", id}, {"status", absl::StatusCodeToString(outcome.code())}};
  if (!outcome.message().empty()) fields.emplace_back("error", outcome.message());
  if (!key.empty()) fields.emplace_back("key", key);
  if (!model.empty()) fields.emplace_back("model", model);
  return fields;
}

}  // namespace

// A request may as well wait out a restart, but past that another server is its better chance.
absl::Status Coordinator::CheckNotLongDown() const {
  return down_for_ > options_.timeouts.patience() && !is_stopping_ ? readiness() : absl::OkStatus();
}

void Coordinator::WhenOpen(const ModelPtr& model, const void* client, ModelLoader::Done done) {
  if (model->info) return done(model->failure);
  if (const absl::Status status = CheckNotLongDown(); !status.ok()) return done(status);
  loader_.WhenOpen(model, client, std::move(done));
  Dispatch();
}

void Coordinator::ReadAhead(const ModelPtr& model) {
  loader_.ReadAhead(model);
  Dispatch();
}

void Coordinator::CountTokens(const ModelPtr& model, JobSpec spec, Questions::CountReply reply) {
  if (const absl::Status status = CheckNotLongDown(); !status.ok()) return reply(status);
  questions_.CountTokens(model, std::move(spec), std::move(reply));
  Dispatch();
}

template <typename Kind, typename Response>
void Coordinator::Open(CallFor<Response> call, absl::StatusOr<JobSpec> spec) {
  if (!call.model && (spec.ok() || !options_.files.has_several_models()))
    call.model = models_.default_model();
  absl::Status status = spec.status();
  // Its images may have been decoding for a while.
  if (is_stopped_) status.Update(availability_);
  if (call.reply->is_abandoned()) status.Update(absl::CancelledError());
  if (status.ok()) {
    const auto request = std::make_shared<Kind>(call, *std::move(spec), absl::Now());
    status = CheckRoomFor(*request);
    if (status.ok()) return Accept(request);
  }
  const std::string model = call.model ? call.model->name : "";
  metrics_.RecordRequest(model, status, absl::ZeroDuration(), call.key);
  Log("request refused", OutcomeFields(call.id, call.key, model, status));
  call.reply->Finish(status);
}

void Coordinator::Submit(const Call& call, absl::StatusOr<JobSpec> spec) {
  Open<Generation>(call, std::move(spec));
}

void Coordinator::Submit(const CompletionCall& call, absl::StatusOr<JobSpec> spec) {
  Open<Completion>(call, std::move(spec));
}

absl::Status Coordinator::CheckRoomFor(const OpenRequest& request) const {
  const ServedModel& model = *request.model();
  absl::Status status = model.failure;
  // No model is read for what cannot fit even with a plain prompt.
  if (status.ok() && request.spec().has_generate() && !loader_.IsReady(model.id))
    status = model.memory.Check(ShapeOf(request.spec()), model.info->limits());
  status.Update(CheckNotLongDown());
  // By then a running job is likely to have given up its slot.
  status.Update(places_.CheckRoomFor(
      request, std::clamp(latest_job_time_, absl::Milliseconds(100), absl::Seconds(30))));
  return status;
}

void Coordinator::Accept(const std::shared_ptr<OpenRequest>& request) {
  const ModelId model = request->model()->id;
  places_.Keep(*request, request->jobs());
  loader_.AddDemand(request->model(), {1, request->jobs()});
  if (!pending_.Add(request)) return;
  Dispatch();
  if (!loader_.IsReady(model)) request->SendQueuePosition(loader_.RequestsOf(model));
}

void Coordinator::OnPrepared(const std::shared_ptr<OpenRequest>& request,
                             const absl::Status& status) {
  if (!status.ok()) return End(*request, status);
  const JobId id = std::exchange(next_job_, next_job_ + request->jobs());
  request->set_number(id);
  const ServedModel& model = *request->model();
  SchedulingInfo scheduling = request->SchedulingInfoFor(options_.layout);
  scheduling.api_key = request->key();
  model.AddTo(scheduling, request->spec(), options_.layout);
  places_.Keep(*request, 0);
  scheduler_.Submit(id, std::move(scheduling), request->arrival());
  by_client_[request->client()] = id;
  requests_[id] = request;
  if (!loader_.IsReady(model.id)) UpdatePause(id);
  Dispatch();
  request->SendQueuePosition(loader_.IsReady(model.id) ? scheduler_.PositionOf(id)
                                                       : loader_.RequestsOf(model.id));
}

void Coordinator::Cancel(const std::shared_ptr<const void>& reply) {
  loader_.Cancel(reply.get());
  pending_.Cancel(reply.get());
  if (const auto client = by_client_.find(reply.get()); client != by_client_.end())
    Finish(requests_.find(client->second), absl::CancelledError());
  Dispatch();
}

void Coordinator::SetBackedUp(JobId id, bool is_backed_up) {
  if (backed_up_.contains(id) == is_backed_up) return;
  const OpenRequest& request = *requests_.at(id);
  if (is_backed_up) {
    backed_up_.insert(id);
  } else {
    backed_up_.erase(id);
  }
  loader_.AddDemand(request.model(), {.jobs = is_backed_up ? -request.jobs() : request.jobs()});
  UpdatePause(id);
}

// Requests that no group could start would hide those behind them from the scheduler.
void Coordinator::UpdatePause(JobId id) {
  const OpenRequest& request = *requests_.at(id);
  const bool is_backed_up = backed_up_.contains(id);
  scheduler_.SetPaused(id, is_backed_up);
  const int queued = scheduler_.queued();
  if (!is_backed_up && !loader_.IsReady(request.model()->id)) scheduler_.SetPaused(id, true);
  places_.Keep(request, queued - scheduler_.queued());
}

void Coordinator::OnReadinessChanged(const ServedModel& model) {
  for (const auto& [id, request] : requests_) {
    if (request->model().get() == &model) UpdatePause(id);
  }
}

void Coordinator::OnModelLost(const ServedModel& model, const absl::Status& cause,
                              bool only_started) {
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto request = next++;
    if (request->second->model().get() == &model &&
        (!only_started || request->second->has_started())) {
      Finish(request, cause);
    }
  }
}

void Coordinator::Finish(Requests::iterator request, const absl::Status& status) {
  const auto& [id, open] = *request;
  SetBackedUp(id, false);
  scheduler_.Remove(id);
  lora_holds_.OnRequestEnded(id);
  for (const auto& group : groups_) group->DropSpec(id);
  by_client_.erase(open->client());
  End(*open, status);
  requests_.erase(request);
}

void Coordinator::End(OpenRequest& request, const absl::Status& status) {
  places_.Keep(request, 0);
  loader_.AddDemand(request.model(), {-1, -request.jobs()});
  const absl::Time now = absl::Now();
  const absl::Duration duration = now - request.arrival();
  const std::string& model = request.model()->name;
  CountLoad();
  metrics_.RecordRequest(model, status, duration, request.key());
  LogFields fields = OutcomeFields(request.id(), request.key(), model, status);
  fields.emplace_back("seconds", absl::StrFormat("%.3f", absl::ToDoubleSeconds(duration)));
  std::ranges::move(request.Describe(options_.log_prompts), std::back_inserter(fields));
  Log("request ended", fields);
  request.Finish(status, now);
}

}  // namespace tessera::server
