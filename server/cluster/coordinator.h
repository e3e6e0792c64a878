#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "server/cluster/generation.h"
#include "server/cluster/worker_group.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

// Carries requests to the scheduler, its plans to the workers, and their results back. Lives on the
// event loop: every function must be called there.
class Coordinator final : private WorkerGroup::Listener {
 public:
  struct Hooks {
    // A group came up or went down.
    std::function<void()> on_change;
    // The workers cannot be started.
    std::function<void(const absl::Status&)> on_fatal;
  };

  Coordinator(ClusterOptions options, EventLoop& loop, Metrics& metrics, Hooks hooks);

  void Start(const WorkerGroup::Rendezvous& rendezvous);
  // Ends every request with UNAVAILABLE, and returns once the workers are gone.
  void Stop();

  // See WorkerGroup::Attach.
  WorkerInbox Attach(const wire::Hello& hello, const WorkerOutbox& outbox);

  // Either of these finishes `reply`, sooner or later, and counts its outcome.
  void Submit(absl::StatusOr<Order> order, const ReplyOutbox& reply);
  void Cancel(const ReplyOutbox& reply);

  // UNAVAILABLE before the first group is up and after Stop.
  const absl::StatusOr<v1::ModelInfo>& model() const { return model_; }
  v1::ClusterInfo Describe() const;

 private:
  // A request's jobs, one for each picture, are numbered on from the first, which is its key.
  using Requests = std::map<JobId, Generation>;

  void OnGroupUp(int group, const v1::ModelInfo& model) override;
  void OnGroupDown(int group, const absl::Status& cause) override;
  void OnGroupLost(const absl::Status& cause) override;
  void OnPlanDone(int group, const wire::PlanDone& report) override;
  void OnPicture(wire::Picture picture) override;

  // requests_.end() if the job's request has ended.
  Requests::iterator RequestOf(JobId job);
  BatchKeys KeysFor(const v1::Settings& settings) const;
  void TryDeliver(JobId job);
  void Finish(Requests::iterator request, const absl::Status& status);
  void Dispatch();

  const ClusterOptions options_;
  EventLoop& loop_;
  Metrics& metrics_;
  const Hooks hooks_;
  Scheduler scheduler_;
  std::unique_ptr<TraceFile> trace_;
  std::vector<std::unique_ptr<WorkerGroup>> groups_;
  absl::StatusOr<v1::ModelInfo> model_ = absl::UnavailableError("the model is still loading");
  Requests requests_;
  JobId next_job_ = 1;
};

}  // namespace tessera::server
