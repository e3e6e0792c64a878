#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/child_process.h"
#include "server/cluster/open_plans.h"
#include "server/cluster/served_files.h"
#include "server/cluster/worker_setup.h"
#include "server/metrics/metrics.h"
#include "server/metrics/trace_file.h"
#include "server/runtime/event_loop.h"
#include "server/runtime/load_meter.h"
#include "server/runtime/outbox.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

using WorkerOutbox = std::shared_ptr<Outbox<wire::CoordinatorMessage>>;
// Takes each message of one worker's stream, and then null when it closes.
using WorkerInbox = std::function<void(wire::WorkerMessage*)>;

// The workers of one replica, which live and die together, since a communicator cannot be mended
// once a rank has left it. Lives on the event loop.
//
//   kDown -> kGathering -> kLoading -> kServing -> kEnding -> kDown, and after a pause again
//
// While loading, the ranks check their fused forms one at a time, as worker.proto's Check says. A
// form that brings the group down is left out of every later start, and the next comes at once.
class WorkerGroup {
 public:
  struct Failure {
    absl::Status cause;
    Fault fault = Fault::kUnexplained;
    bool has_crashed = false;  // A worker is known to have ended by no doing of another process.
  };

  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnGroupUp(int group, const std::vector<wire::Ready>& ranks) = 0;
    // After OnGroupUp only. The group will be started again.
    virtual void OnGroupDown(int group, const Failure& failure) = 0;
    // Workers that the server starts have never come up, or have failed to many times in a row.
    // In the second case the group goes on trying.
    virtual void OnStartFailed(const absl::Status& cause, bool has_served) = 0;
    virtual void OnPlanDone(int group, const FinishedPlan& plan) = 0;
    virtual void OnImage(wire::EncodedImage image) = 0;
    virtual void OnPiece(const wire::Piece& piece) = 0;
    virtual void OnAnswer(int group, const wire::Answer& answer) = 0;
    virtual void OnModelReport(int group, int member, const wire::ModelReport& report) = 0;
  };

  struct Context {
    const ClusterOptions& options;
    EventLoop& loop;
    Metrics& metrics;
    Listener& listener;
    TraceFile* trace;  // May be null.
    WorkerEndpoint endpoint;
    std::shared_ptr<ServedFiles> files = std::make_shared<ServedFiles>();  // Copies share it.
  };

  WorkerGroup(int index, Context context);

  void Start();
  // For good. Returns once the workers that it started are gone.
  void Stop();
  // Ends the workers of a group that serves, as for a fault of theirs.
  void End(const absl::Status& cause) {
    if (serving()) Fail({cause});
  }
  // To be called kBeatsPerTimeout times in each Timeouts::silence.
  void Beat();

  // Takes the stream of one of the group's ranks, or says why not.
  absl::StatusOr<WorkerInbox> Attach(const wire::Hello& hello, const WorkerOutbox& outbox);
  // Sends a message with a JobSpec to each rank of the team that does not have it.
  void ProvideSpec(int team, const std::shared_ptr<const wire::CoordinatorMessage>& message);
  // Has the ranks forget that request's, if they have it.
  void DropSpec(JobId request);

  // Numbers a plan and sends it to its team, and without its admissions to the other ranks that its
  // moves leave.
  void Send(wire::Plan plan, std::string model_name);
  // Sends what needs no answer to every rank, if the group serves.
  void Tell(const wire::CoordinatorMessage& message) const {
    if (serving()) Broadcast(message);
  }

  // The same to the first rank alone.
  void TellFirst(wire::CoordinatorMessage message) const {
    if (serving()) workers_[0].outbox->Send(std::move(message));
  }

  // For Listener::OnGroupDown to call if a request or a model is to blame. The failure then says
  // nothing of the workers, so it does not count and the pauses start anew.
  void ResetBackoff() { restarts_ = -1; }

  bool serving() const { return state_ == State::kServing; }
  void Describe(v1::ClusterInfo& info) const;
  const Team& team(int index) const { return plans_.team(index); }
  // On any rank, as of its latest report, unless the model has been forgotten since.
  bool HasOnDevice(ModelId model) const;
  void ForgetModel(ModelId model);

 private:
  enum class State : uint8_t { kDown, kGathering, kLoading, kServing, kEnding, kStopped };

  struct Worker {
    std::unique_ptr<ChildProcess> process;  // Null for one from elsewhere.
    WorkerOutbox outbox;
    wire::Hello hello;
    int silent_beats = 0;
    std::optional<std::string> announced;  // The form that it waits to check.
    std::optional<wire::Ready> ready;
    std::set<JobId> specs;
    std::vector<ModelId> resident_models;
    v1::Memory memory;
    LoadMeter load;
  };

  int RankOf(int member) const {
    return index_ * context_.options.layout.mesh.group_size() + member;
  }
  bool is_live() const { return state_ >= State::kGathering && state_ <= State::kServing; }
  Failure Unexplained(int member, const std::string& what) const;
  void Enter(State state);
  void Broadcast(wire::CoordinatorMessage message) const;
  void Broadcast(const std::shared_ptr<const wire::CoordinatorMessage>& message) const;

  void OnMessage(int member, wire::WorkerMessage& message);
  void OnCheck(int member, const std::string& form);
  void OnReady(int member, const wire::Ready& ready);
  // Ends the group unless all its ranks have loaded the files that the server started with.
  bool CheckFiles();
  void OnReport(int member, wire::PlanDone report);
  void OnUsage(int member, const wire::Usage& usage);
  void OnGone(int member, const std::string& how);
  void OnExit(int member, const Exit& exit);
  std::optional<Failure> Overdue() const;
  void FailShortly(const Failure& failure);
  void Fail(Failure failure);
  void LeaveOut(const std::string& form, const absl::Status& cause);
  void RestartOnceEmpty();

  const int index_;
  const Context context_;
  State state_ = State::kDown;
  std::vector<Worker> workers_;
  uint64_t starts_ = 0;
  OpenPlans plans_;
  // Since the state changed, or a check began or ended.
  absl::Duration stalled_;
  std::optional<Failure> failure_;
  // The form that a failure is blamed on, and after one that it was blamed on. Empty for none.
  std::string suspect_;
  std::map<std::string, std::string> left_out_;  // Forms, with the reasons.
  std::optional<Dtype> dtype_;                   // As the workers last reported it.
  bool has_served_ = false;
  int failed_starts_ = 0;  // In a row.
  int restarts_ = 0;       // Since the group last made an image, or a request was blamed.
};

}  // namespace tessera::server
