#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "worker/engine/engine.h"
#include "worker/engine/marker_timeline.h"
#include "worker/engine/rank_team.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::engine {

// The teams that a rank is in, with their communicators and graphs, which all models share. An
// elastic group has one communicator, of which its teams use subsets.
class RankTeams {
 public:
  // Waits for the other ranks of the group. In an elastic group, or with several models, it joins
  // all that any model will use, and a model's networks can then be built with no other rank.
  RankTeams(const Setup& setup, Device& device, MarkerTimeline& timeline, Reporter& reporter);
  RankTeams(const RankTeams&) = delete;

  Device& device() const { return device_; }
  MarkerTimeline& timeline() const { return timeline_; }

  // These three may be called from any thread.
  // In the order of TeamsOf: the widest first, and in an elastic group this rank alone last.
  std::list<RankTeam>& all() { return teams_; }
  // The fixed layout that the team runs a model in.
  Layout LayoutOf(const RankTeam& team, bool is_transformer) const;
  // With only the layout, and what concerns peers, graphs and the timeline.
  parallel::SplitDenoiser::Options SplitOptions(RankTeam& team, const Layout& layout) const;

  bool is_elastic() const { return layout_.elastic; }
  // Whether this rank is in the team with that index.
  bool Has(int team) const { return members_.at(team).Has(member_); }
  const Team& TeamAt(int team) const { return members_.at(team); }
  // This rank's number within its group.
  int member() const { return member_; }
  // Between all ranks of an elastic group.
  comm::Communicator& moves();

  // The ranks that must tile alike call this together: those of a pipeline stage, which in an
  // elastic group are all.
  int64_t LeastOf(int64_t own);
  // The sum over the pipeline's stages, whose ranks call it together.
  int64_t SumOverStages(int64_t own);

  // The first thing for each plan, before its model comes to the device. Carries out its removals,
  // and finishes the steps that other models have under way.
  void BeginPlan(const Plan& plan);
  // For StepLoop, once the model is on the device. Has the team's ranks agree on their graphs, and
  // takes back what other teams keep beyond their share.
  void Prepare(RankTeam& team, const Plan& plan);
  // Frees the graphs of other teams that have no jobs, the least recently used first, until all
  // others take no more than `bytes`.
  void LimitOtherGraphs(const RankTeam& team, int64_t bytes);
  // Drops every graph and spare LoRA. Ranks need not do it together: call it between BeginPlan and
  // the Issue of a plan whose model was not on the device.
  void ForgetGraphs();

  // What was sent since the last call.
  std::vector<Traffic> TakeTraffic();

 private:
  struct LatestPlan {
    uint64_t sequence = 0;
    ModelId model = 0;
  };

  RankTeam& AddTeam(int index);
  void JoinElastic(const Setup& setup, const comm::Connector& connect, comm::Timeline* waits);
  void JoinAhead(const Setup& setup, parallel::Links& links, const Layout& layout);
  bool CheckTransfers(const Setup& setup, Reporter& reporter);
  parallel::Links& group_links();
  int64_t graph_budget() const;
  void LimitOtherAdapters(RankTeam& team);

  Device& device_;
  MarkerTimeline& timeline_;
  Layout layout_;
  int member_;
  std::vector<Team> members_;  // Of all the group's teams.
  bool has_peers_;
  bool has_several_models_;
  bool replays_;
  std::unique_ptr<comm::Communicator> whole_;   // Of an elastic group of several ranks...
  std::optional<parallel::Links> whole_links_;  // ...and what belongs to none of its teams.
  std::map<int, GraphMemory> graph_memory_;     // By team.
  std::map<int, LatestPlan> latest_plans_;      // Likewise.
  std::list<RankTeam> teams_;
  std::list<RankTeam*> teams_with_adapters_;  // The latest to have taken some first.
  bool replays_transfers_ = false;
};

}  // namespace tessera::engine
