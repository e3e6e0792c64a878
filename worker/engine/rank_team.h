#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "common/topology/teams.h"
#include "worker/engine/graph_cache.h"
#include "worker/engine/messages.h"
#include "worker/parallel/links.h"

namespace tessera::engine {

// What a rank keeps for one of its teams, whatever the model.
class RankTeam {
 public:
  // One model's jobs on the team.
  class User {
   public:
    virtual ~User() = default;

    virtual bool has_jobs() const = 0;
    // Passes over a job that it lacks.
    virtual void Remove(JobId job) = 0;
    // Collects the steps that are still in the later stages of a pipeline.
    virtual void FinishSteps() = 0;
    // Lets go of the LoRAs that it keeps on the device for jobs to come.
    virtual void ForgetAdapters() = 0;
  };

  // `index` is into TeamsOf, and `member` is this rank's number within its group.
  RankTeam(int index, Team team, int member, Device& device, std::function<int64_t()> graph_budget,
           GraphCache::Account graph_account);

  int index() const { return index_; }
  const Team& team() const { return team_; }
  bool is_first() const { return is_first_; }
  GraphCache& graphs() { return graphs_; }

  // A team of an elastic group has links for each axis that a model's bands may lie along.
  parallel::Links& AddLinks(const Layout& layout, std::unique_ptr<parallel::Links> links);
  parallel::Links& links(const Layout& layout) const;
  void TakeTraffic(std::vector<Traffic>& traffic);

  void AddUser(User& user) { users_.push_back(&user); }
  void RemoveUser(User& user) { users_.remove(&user); }
  const std::list<User*>& users() const { return users_; }
  bool has_jobs() const;

  // What is kept on the device for jobs to come. Each includes the one before.
  enum class Spare : int { kNone, kAdapters, kGraphs };
  // On this rank alone.
  void Forget(Spare spare);
  // All ranks with which this one shares graphs forget what any of them has since they last agreed.
  // They call this together.
  void AgreeOnGraphs();

 private:
  int index_;
  Team team_;
  bool is_first_;
  Device& device_;
  std::vector<std::pair<Layout, std::unique_ptr<parallel::Links>>> links_;
  GraphCache graphs_;  // After the communicators that its graphs use, and so destroyed before them.
  std::list<User*> users_;
  Spare forgotten_ = Spare::kNone;
};

// One from each of `ranks`, or only `own` if that is null. Between plans, and counted in no metric.
at::Tensor GatherNumbers(comm::Communicator* ranks, int64_t own, at::Device device);

// Appends what `links` has sent since it was last asked.
void TakeTrafficOf(parallel::Links& links, std::vector<Traffic>& traffic);

}  // namespace tessera::engine
