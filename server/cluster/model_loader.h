#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/cluster/cache_room.h"
#include "server/cluster/model_registry.h"
#include "server/cluster/model_waiters.h"
#include "server/cluster/worker_group.h"

namespace tessera::server {

// Has the groups open, read and drop the models beside the default one: see ModelOrder in
// worker.proto, and docs/operations.md for the policy. A model is *ready* in a group that has read
// it and may start its jobs. Lives on the event loop.
class ModelLoader {
 public:
  using Groups = std::vector<std::unique_ptr<WorkerGroup>>;
  using Done = ModelWaiters::Done;

  // None of these may call Advance.
  class Listener {
   public:
    virtual ~Listener() = default;
    // Whether the group has jobs or questions of the model.
    virtual bool IsInUse(int group, ModelId model) const = 0;
    // A group has read it, and has had no plan for it since.
    virtual void OnModelRead(ModelId model) = 0;
    // IsReady has changed.
    virtual void OnReadinessChanged(const ServedModel& model) = 0;
    // Its requests in the scheduler must end: all, or only those that have started.
    virtual void OnModelLost(const ServedModel& model, const absl::Status& cause,
                             bool only_started) = 0;
  };

  struct Context {
    const ClusterOptions& options;
    EventLoop& loop;
    Metrics& metrics;
    Scheduler& scheduler;
    ModelRegistry& registry;
    const Groups& groups;
    Listener& listener;
  };

  struct Demand {
    int requests = 0;
    int jobs = 0;  // Of those requests, but for any whose clients have fallen behind.
  };

  explicit ModelLoader(const Context& context);

  // Gives the orders that are due, and tells the scheduler what is ready. Call it after any other
  // function that changes something, and before the scheduler's TakePlans.
  void Advance();
  // To be called kBeatsPerTimeout times in each Timeouts::silence.
  void Beat();

  // Each calls `done` once, perhaps at once, or with the model's failure. See ModelWaiters for the
  // client. The second is for an open model, and a caller that has added to its demand.
  void WhenOpen(const ModelPtr& model, const void* client, Done done);
  void WhenReady(const ModelPtr& model, const void* client, Done done);
  void Cancel(const void* client);
  // Ends all waits, and any later ones.
  void Stop(const absl::Status& status);

  // A model is read, and kept, for its demand.
  void AddDemand(const ModelPtr& model, Demand change);
  // Has it read with no demand, wherever there is room, until it is first evicted.
  void ReadAhead(const ModelPtr& model);
  void OnAdmission(ModelId model);

  // In any group. The default always counts as ready.
  bool IsReady(ModelId model) const;
  bool IsReadyIn(int group, ModelId model) const;
  // Those that are open.
  int RequestsOf(ModelId model) const;

  void OnGroupUp(int group, const std::vector<wire::Ready>& ranks);
  // `is_explained` if a request was blamed for it.
  void OnGroupDown(int group, const WorkerGroup::Failure& failure, bool is_explained);
  void OnReport(int group, int member, const wire::ModelReport& report);

 private:
  // A model that a group has read.
  struct Copy {
    // It is not drained before then, nor before it has had a use beyond those.
    absl::Time turn_end;
    uint64_t earlier_uses = 0;
    bool is_draining = false;
    bool is_ready = false;
  };

  // Exists while a model is wanted, or some group has it or an order for it.
  struct Load {
    ModelPtr model;
    Demand demand;
    uint64_t uses = 0;  // Admissions, and requests that have ended.
    absl::Time waiting_since;
    bool reads_ahead = false;
    bool is_ready = false;
    std::map<int, Copy> copies;               // By group.
    std::map<int, absl::Time> refused_until;  // By group that failed to read what another has.
  };

  struct Order {
    ModelId model = 0;
    absl::Time sent;
    absl::Duration waited;
    std::map<int, wire::ModelReport> reports;  // By member.
  };

  struct Replica {
    bool up = false;
    int64_t default_bytes = 0;
    int64_t capacity = 0;                            // Beside the default model.
    std::map<wire::ModelOrder::Kind, Order> orders;  // At most one of each kind.
    // Until then it takes no job while it loads a suspect, so that no request is blamed for that.
    std::optional<absl::Time> trial_end;
    bool takes_default = false;
  };

  // The models that are to be drained, each with its group.
  using Drains = std::set<std::pair<int, ModelId>>;

  Load& LoadOf(const ModelPtr& model);
  // The groups that have such an order for it.
  int OrdersFor(const Load& load, wire::ModelOrder::Kind kind) const;
  int HoldersOf(const Load& load) const;  // Those that have it or are reading it.
  void Send(int group, Load& load, wire::ModelOrder::Kind kind);
  void Drop(int group, Load& load);
  void CountBytes(int group);
  void OnOpened(int group, Load& load, const std::vector<wire::Ready>& ranks);
  void OnRead(int group, Load& load, const std::vector<wire::Ready>& ranks, absl::Duration time);
  // Why the group's ranks may not serve what they have read. Empty if they may.
  std::string CheckRead(int group, Load& load, const std::vector<wire::Ready>& ranks);
  void OnFailed(int group, Load& load, const std::string& cause, absl::Duration pause);

  // In model_placement.cc.
  bool IsWanted(const Load& load) const;
  bool IsSuspect(const Load& load, absl::Time now) const;
  bool TakesOrder(int group, wire::ModelOrder::Kind kind) const;
  void TrySuspects(int group, absl::Time now);
  void OpenModels(absl::Time now);
  void ReadModels(absl::Time now);
  // Returns the group that will read the model, now or once there is room, if at most `most` makes
  // room in one of `groups`.
  std::optional<int> Place(Load& load, const std::set<int>& groups, Eviction most, Drains& drains,
                           absl::Time now);
  CacheRoom RoomFor(const Load& load, int group, absl::Time now) const;
  Eviction EvictionOf(const Load& load, int group, absl::Time now) const;
  void Publish(Load& load);
  v1::ModelState StateOf(ModelId model, bool is_cached) const;

  const Context context_;
  std::vector<Replica> replicas_;
  std::map<ModelId, Load> loads_;
  ModelWaiters until_open_;
  ModelWaiters until_ready_;
  absl::Status stopped_;
};

}  // namespace tessera::server
