#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "server/cluster/completion.h"
#include "server/cluster/generation.h"
#include "server/cluster/lora_holds.h"
#include "server/cluster/model_loader.h"
#include "server/cluster/pending_requests.h"
#include "server/cluster/questions.h"
#include "server/cluster/queue_places.h"
#include "server/cluster/worker_group.h"
#include "server/scheduler/queue_positions.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

// Carries requests to the scheduler, its plans to the workers, and their results back. Lives on the
// event loop: every function but CloseTrace must be called there.
class Coordinator final : private WorkerGroup::Listener, private ModelLoader::Listener {
 public:
  struct Hooks {
    // A group came up or went down, or the server began to stop.
    std::function<void()> on_change;
    // The workers cannot be started.
    std::function<void(const absl::Status&)> on_fatal;
  };

  Coordinator(ClusterOptions options, EventLoop& loop, Metrics& metrics, Hooks hooks);

  void Start(const WorkerEndpoint& endpoint);
  // Refuses new requests with UNAVAILABLE, and goes on with those that it has.
  void Drain();
  // Ends every request with UNAVAILABLE, and returns once the workers that it started are gone.
  void Stop();
  // Tells whether all of --trace was written. After Stop, and off the loop, since it may wait.
  absl::Status CloseTrace();

  // Takes the stream of a worker that has shown the token. worker.proto explains the refusals.
  absl::StatusOr<WorkerInbox> Attach(const wire::Hello& hello, const WorkerOutbox& outbox);

  ModelRegistry& models() { return models_; }
  // See ModelLoader. The client is a call's outbox, or null.
  void WhenOpen(const ModelPtr& model, const void* client, ModelLoader::Done done);
  void ReadAhead(const ModelPtr& model);

  // Finishes the call's reply, sooner or later, and counts and logs its outcome. A spec is for the
  // call's model, which is open, or else for the default one.
  void Submit(const Call& call, absl::StatusOr<JobSpec> spec);
  void Submit(const CompletionCall& call, absl::StatusOr<JobSpec> spec);
  void CountTokens(const ModelPtr& model, JobSpec spec, Questions::CountReply reply);
  // Takes the call's outbox.
  void Cancel(const std::shared_ptr<const void>& reply);

  // From any thread.
  const ClusterOptions& options() const { return options_; }
  // UNAVAILABLE before the first group is up and after Drain or Stop.
  const absl::Status& availability() const { return availability_; }
  // OK if a new request would start to be served.
  absl::Status readiness() const;
  v1::ClusterInfo Describe() const;

 private:
  // By the number of their first job.
  using Requests = std::map<JobId, std::shared_ptr<OpenRequest>>;

  void OnGroupUp(int group, const std::vector<wire::Ready>& ranks) override;
  void OnGroupDown(int group, const WorkerGroup::Failure& failure) override;
  void OnStartFailed(const absl::Status& cause, bool has_served) override;
  void OnPlanDone(int group, const FinishedPlan& plan) override;
  void OnImage(wire::EncodedImage image) override;
  void OnPiece(const wire::Piece& piece) override;
  void OnAnswer(int group, const wire::Answer& answer) override;
  void OnModelReport(int group, int member, const wire::ModelReport& report) override;
  bool IsInUse(int group, ModelId model) const override;
  void OnModelRead(ModelId model) override { lora_holds_.OnModelRead(model); }

  // requests_.end() if the job's request has ended.
  Requests::iterator RequestOf(JobId job);
  void Every(absl::Duration period, void (Coordinator::*chore)());
  void Beat();
  void AttendToWaitingClients();
  void TryDeliver(JobId job);
  void Dispatch();
  void Send(const Plan& plan);
  void CountGroups();
  void CountLoad();

  // In coordinator_intake.cc.
  void OnReadinessChanged(const ServedModel& model) override;
  void OnModelLost(const ServedModel& model, const absl::Status& cause, bool only_started) override;
  template <typename Kind, typename Response>
  void Open(CallFor<Response> call, absl::StatusOr<JobSpec> spec);
  absl::Status CheckNotLongDown() const;
  // Why the request cannot be taken now.
  absl::Status CheckRoomFor(const OpenRequest& request) const;
  void Accept(const std::shared_ptr<OpenRequest>& request);
  void OnPrepared(const std::shared_ptr<OpenRequest>& request, const absl::Status& status);
  void SetBackedUp(JobId id, bool is_backed_up);
  void UpdatePause(JobId id);
  // The first is for a request that has been scheduled. Neither calls Dispatch.
  void Finish(Requests::iterator request, const absl::Status& status);
  void End(OpenRequest& request, const absl::Status& status);

  const ClusterOptions options_;
  EventLoop& loop_;
  Metrics& metrics_;
  const Hooks hooks_;
  Scheduler scheduler_;
  std::unique_ptr<TraceFile> trace_;
  std::vector<std::unique_ptr<WorkerGroup>> groups_;
  LoraHolds lora_holds_{[this](const wire::CoordinatorMessage& message) {
                          for (const auto& group : groups_) group->Tell(message);
                        },
                        options_.layout.elastic};
  ModelRegistry models_{options_, scheduler_, metrics_};
  ModelLoader loader_{{options_, loop_, metrics_, scheduler_, models_, groups_, *this}};
  Questions questions_{options_, loop_, groups_, loader_};
  PendingRequests pending_{loader_, questions_, std::bind_front(&Coordinator::OnPrepared, this)};
  QueuePlaces places_{scheduler_, options_.limits};
  absl::Status availability_ = absl::UnavailableError("the model is still loading");
  bool is_stopping_ = false;
  bool is_stopped_ = false;
  absl::Duration down_for_;
  Requests requests_;
  std::map<const void*, JobId> by_client_;
  QueuePositions positions_;
  std::set<JobId> backed_up_;  // Requests whose clients have fallen behind.
  absl::Duration latest_job_time_ = absl::Seconds(1);
  JobId next_job_ = 1;
};

}  // namespace tessera::server
