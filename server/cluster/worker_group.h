#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/child_process.h"
#include "server/cluster/cluster_options.h"
#include "server/metrics/metrics.h"
#include "server/metrics/trace_file.h"
#include "server/runtime/event_loop.h"
#include "server/runtime/outbox.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

namespace wire = ::tessera::worker::v1;

using WorkerOutbox = std::shared_ptr<Outbox<wire::CoordinatorMessage>>;
// Takes each message of one worker's stream, and then null when it closes.
using WorkerInbox = std::function<void(wire::WorkerMessage*)>;

// The workers of one replica, which live and die together, since a communicator cannot be mended
// once a rank has left it. Lives on the event loop.
//
//   kDown -> kStarting -> kServing -> kEnding -> kDown -> (after a pause) kStarting ...
class WorkerGroup {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnGroupUp(int group, const v1::ModelInfo& model) = 0;
    // After OnGroupUp only. The group will be started again.
    virtual void OnGroupDown(int group, const absl::Status& cause) = 0;
    // The group cannot be started, and will not try again.
    virtual void OnGroupLost(const absl::Status& cause) = 0;
    // Every rank has finished the plan. The report is the first rank's.
    virtual void OnPlanDone(int group, const wire::PlanDone& report) = 0;
    virtual void OnPicture(wire::Picture picture) = 0;
  };

  struct Context {
    const ClusterOptions& options;
    EventLoop& loop;
    Metrics& metrics;
    Listener& listener;
    TraceFile* trace;  // May be null.
  };

  // Where workers find the coordinator and each other.
  struct Rendezvous {
    std::string coordinator;
    std::filesystem::path private_folder;
  };

  WorkerGroup(int index, const Context& context, Rendezvous rendezvous);

  void Start();
  // Kills the workers and waits for them, for good.
  void Stop();

  // Returns null unless the caller is a worker of this start that has not called before.
  WorkerInbox Attach(const wire::Hello& hello, const WorkerOutbox& outbox);
  // Numbers a plan and sends it to every rank.
  void Send(wire::Plan plan);

  bool serving() const { return state_ == State::kServing; }
  void Describe(v1::ClusterInfo& info) const;

 private:
  enum class State : uint8_t { kDown, kStarting, kServing, kEnding, kStopped };

  struct Worker {
    std::unique_ptr<ChildProcess> process;
    WorkerOutbox outbox;
    bool ready = false;
    v1::Memory memory;
    std::deque<wire::PlanDone> reports;  // Those that some other rank has yet to match.
  };

  int RankOf(int member) const {
    return index_ * context_.options.layout.mesh.group_size() + member;
  }
  std::filesystem::path RendezvousFile() const;
  std::map<std::string, std::string> Environment(int member) const;
  wire::Setup SetupFor(int member) const;

  void OnMessage(int member, wire::WorkerMessage& message);
  void OnReady(int member, const wire::Ready& ready);
  void OnReport(int member, wire::PlanDone report);
  void OnUsage(int member, const wire::Usage& usage);
  void OnExit(int member, const std::string& how);
  void Fail(const absl::Status& cause);
  void RestartOnceEmpty();

  const int index_;
  const Context context_;
  const Rendezvous rendezvous_;
  State state_ = State::kDown;
  std::vector<Worker> workers_;
  uint64_t epoch_ = 0;  // Counts the starts. Whatever comes from an earlier one is ignored.
  uint64_t next_sequence_ = 0;
  std::string token_;
  absl::Status failure_;
  bool has_served_ = false;
  int failed_starts_ = 0;  // In a row.
};

}  // namespace tessera::server
