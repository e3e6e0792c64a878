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
#include "server/cluster/memory_limit.h"
#include "server/cluster/questions.h"
#include "server/cluster/worker_group.h"
#include "server/scheduler/queue_positions.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

// Carries requests to the scheduler, its plans to the workers, and their results back. Lives on the
// event loop: every function but CloseTrace must be called there.
class Coordinator final : private WorkerGroup::Listener {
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

  // Finishes the call's reply, sooner or later, and counts and logs its outcome.
  void Submit(const Call& call, absl::StatusOr<JobSpec> spec);
  void Submit(const CompletionCall& call, absl::StatusOr<JobSpec> spec);
  void CountTokens(JobSpec spec, Questions::CountReply reply) {
    questions_.CountTokens(std::move(spec), std::move(reply));
  }
  // Takes the call's outbox.
  void Cancel(const std::shared_ptr<const void>& reply);

  // From any thread.
  const ClusterOptions& options() const { return options_; }
  // UNAVAILABLE before the first group is up and after Drain or Stop.
  const absl::StatusOr<v1::ModelInfo>& model() const { return model_; }
  const MemoryLimit& memory_limit() const { return memory_limit_; }
  // OK if a new request would start to be served.
  absl::Status readiness() const;
  v1::ClusterInfo Describe() const;

 private:
  // By the number of their first job.
  using Requests = std::map<JobId, std::unique_ptr<OpenRequest>>;

  void OnGroupUp(int group, const v1::ModelInfo& model) override;
  void OnGroupDown(int group, const WorkerGroup::Failure& failure) override;
  void OnStartFailed(const absl::Status& cause, bool has_served) override;
  void OnPlanDone(int group, const wire::PlanDone& report) override;
  void OnImage(wire::EncodedImage image) override;
  void OnPiece(const wire::Piece& piece) override;
  void OnAnswer(int group, const wire::Answer& answer) override {
    questions_.OnAnswer(group, answer);
  }

  void OpenIfItFits(const Call& call, const std::shared_ptr<JobSpec>& spec);
  // requests_.end() if the job's request has ended.
  Requests::iterator RequestOf(JobId job);
  template <typename Kind, typename Response>
  void Open(const CallFor<Response>& call, absl::StatusOr<JobSpec> spec);
  // Why such a request cannot be taken now.
  absl::Status CheckRoomFor(const SchedulingInfo& scheduling) const;
  void Enqueue(std::unique_ptr<OpenRequest> request, SchedulingInfo scheduling);
  void Every(absl::Duration period, void (Coordinator::*chore)());
  void Beat();
  void AttendToWaitingClients();
  void TryDeliver(JobId job);
  void Finish(Requests::iterator request, const absl::Status& status);
  void Dispatch();
  void CountGroups();
  void CountLoad();

  const ClusterOptions options_;
  EventLoop& loop_;
  Metrics& metrics_;
  const Hooks hooks_;
  Scheduler scheduler_;
  std::unique_ptr<TraceFile> trace_;
  std::vector<std::unique_ptr<WorkerGroup>> groups_;
  LoraHolds lora_holds_{[this](const wire::CoordinatorMessage& message) {
    for (const auto& group : groups_) group->Tell(message);
  }};
  Questions questions_{options_, loop_, groups_};
  absl::StatusOr<v1::ModelInfo> model_ = absl::UnavailableError("the model is still loading");
  MemoryLimit memory_limit_{options_.layout};
  bool is_stopping_ = false;
  bool is_stopped_ = false;
  absl::Duration down_for_;
  Requests requests_;
  std::map<const void*, JobId> by_client_;
  QueuePositions positions_;
  std::set<JobId> paused_;  // Requests whose clients have fallen behind.
  absl::Duration latest_job_time_ = absl::Seconds(1);
  JobId next_job_ = 1;
};

}  // namespace tessera::server
