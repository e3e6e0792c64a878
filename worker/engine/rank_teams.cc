#include "worker/engine/rank_teams.h"

#include <algorithm>
#include <utility>

#include <absl/functional/bind_front.h>

#include "common/launch/worker_environment.h"
#include "worker/comm/transports.h"
#include "worker/engine/admission.h"
#include "worker/engine/graph_transfers_check.h"
#include "worker/parallel/split_decoder.h"

namespace tessera::engine {
namespace {

// A graph cache's budget is the device's free bytes over this.
constexpr int64_t kGraphMemoryDivisor = 4;
// Each team has its own copies of LoRAs on the device. So many keep them while they have no jobs.
constexpr size_t kTeamsWithAdapters = 2;

// In an elastic group a rank's peer may have two other plans to finish first, each of which may
// wait for a third rank's. The server's deadline for a plan is what notices a rank that is stuck.
comm::Rendezvous RendezvousOf(const Setup& setup) {
  comm::Rendezvous rendezvous = setup.rendezvous;
  if (setup.layout.elastic)
    rendezvous.transfer_timeout *= int64_t{2} * setup.layout.mesh.group_size();
  return rendezvous;
}

bool BringsLoras(const Plan& plan) {
  // Only a job with LoRAs has a hold.
  const auto has = [](const Admission& admission) { return admission.lora_hold.request != 0; };
  return std::ranges::any_of(plan.admissions, has) ||
         std::ranges::any_of(plan.moves, has, &Move::admission);
}

}  // namespace

RankTeams::RankTeams(const Setup& setup, Device& device, MarkerTimeline& timeline,
                     Reporter& reporter)
    : device_(device),
      timeline_(timeline),
      layout_(setup.layout),
      member_(setup.rank % layout_.mesh.group_size()),
      members_(TeamsOf(layout_)),
      has_peers_(!setup.has_no_peers),
      has_several_models_(setup.files.has_several_models()),
      replays_(setup.cuda_graphs && device.recorder()) {
  const comm::Connector connect =
      has_peers_ ? device.Connect(RendezvousOf(setup)) : comm::NullConnector();
  comm::Timeline* const waits = setup.trace ? &timeline : nullptr;
  if (layout_.elastic) {
    JoinElastic(setup, connect, waits);
  } else {
    parallel::Links& links = AddTeam(0).AddLinks(
        layout_, std::make_unique<parallel::Links>(layout_.mesh, layout_.mesh.Locate(setup.rank),
                                                   connect, waits));
    if (has_several_models_) JoinAhead(setup, links, layout_);
  }
  replays_transfers_ = CheckTransfers(setup, reporter);
}

RankTeam& RankTeams::AddTeam(int index) {
  const auto account = [this, index](const GraphMemory& own) {
    graph_memory_[index] = own;
    GraphMemory sum;
    for (const auto& [team, memory] : graph_memory_) {
      sum.all_bytes += memory.all_bytes;
      sum.idle_tensor_bytes += memory.idle_tensor_bytes;
      sum.used_scratch_bytes += memory.used_scratch_bytes;
    }
    device_.SetGraphMemory(sum);
  };
  return teams_.emplace_back(
      index, members_[index], member_, device_, [this] { return graph_budget(); }, account);
}

void RankTeams::JoinElastic(const Setup& setup, const comm::Connector& connect,
                            comm::Timeline* waits) {
  const int ranks = layout_.mesh.group_size();
  whole_ = (ranks > 1 ? connect : comm::NullConnector())("teams", member_, ranks);
  whole_links_.emplace(Mesh{.patch = ranks}, *whole_, /*first=*/0, waits);
  for (int index = 0; index < std::ssize(members_); ++index) {
    if (!Has(index)) continue;
    RankTeam& team = AddTeam(index);
    std::optional<int> sequence;
    for (const bool is_transformer : {false, true}) {
      const Layout layout = LayoutOf(team, is_transformer);
      if (std::exchange(sequence, layout.mesh.sequence) == layout.mesh.sequence) continue;
      auto links =
          std::make_unique<parallel::Links>(layout.mesh, *whole_, team.team().first, waits);
      JoinAhead(setup, team.AddLinks(layout, std::move(links)), layout);
    }
  }
}

void RankTeams::JoinAhead(const Setup& setup, parallel::Links& links, const Layout& layout) {
  parallel::JoinDenoisers(links, layout, setup.quantize == Quantize::kFp8, device_.id());
  parallel::JoinStage(links);
  if (!setup.files.lora_dir.empty()) JoinLoraPeers(links);
}

// Returns whether graphs are to hold transfers. Every rank of a group announces the same checks.
bool RankTeams::CheckTransfers(const Setup& setup, Reporter& reporter) {
  // A trace marks each wait, and markers inside a graph tell no time.
  if (!replays_ || setup.kernels != Kernels::kFused || setup.trace ||
      setup.left_out.contains(kGraphTransfers)) {
    return false;
  }
  if (!has_peers_) return true;
  const Layout layout =
      layout_.elastic ? Layout{.mesh = {.patch = layout_.mesh.group_size()}} : layout_;
  // Connecting comes first, since its time and its failures are not a form's.
  comm::Communicator* peers = parallel::JoinGraphPeers(group_links(), layout);
  if (peers == nullptr) return true;
  const GraphTransfers transfers = {.ranks = *peers,
                                    .background = parallel::JoinBackground(group_links(), layout),
                                    .sums = layout.mesh.tensor > 1};
  PrepareGraphTransfers(device_, transfers);
  reporter.OnCheck(kGraphTransfers);
  CheckGraphTransfers(device_, transfers);
  reporter.OnCheck("");
  return true;
}

parallel::Links& RankTeams::group_links() {
  return whole_links_ ? *whole_links_ : teams_.front().links(layout_);
}

int64_t RankTeams::graph_budget() const { return device_.free_bytes() / kGraphMemoryDivisor; }

Layout RankTeams::LayoutOf(const RankTeam& team, bool is_transformer) const {
  return layout_.elastic ? LayoutOfTeam(layout_, team.team().shape(), is_transformer) : layout_;
}

parallel::SplitDenoiser::Options RankTeams::SplitOptions(RankTeam& team,
                                                         const Layout& layout) const {
  return {.layout = layout,
          .replay = replays_ ? parallel::Replay(absl::bind_front(&GraphCache::Run, &team.graphs()))
                             : nullptr,
          .replay_transfers = replays_transfers_,
          .timeline = &timeline_,
          .has_joined = layout_.elastic || has_several_models_};
}

comm::Communicator& RankTeams::moves() { return *whole_links_.value().Join({kPatchAxis}, "move"); }

int64_t RankTeams::LeastOf(int64_t own) {
  return GatherNumbers(has_peers_ ? parallel::JoinStage(group_links()) : nullptr, own, device_.id())
      .min()
      .item<int64_t>();
}

int64_t RankTeams::SumOverStages(int64_t own) {
  return GatherNumbers(group_links().Join({kPipelineAxis}, "pipeline", "room"), own, device_.id())
      .sum()
      .item<int64_t>();
}

void RankTeams::BeginPlan(const Plan& plan) {
  if (!Has(plan.team)) return;
  const bool changes_model = !plan.only_removes() && latest_plans_[plan.team].model != plan.model;
  for (RankTeam& team : teams_) {
    for (RankTeam::User* user : team.users()) {
      // All models' steps pass through the same links, on which transfers match in order.
      if (changes_model && team.index() == plan.team) user->FinishSteps();
      for (const JobId job : plan.removals) user->Remove(job);
    }
  }
}

// Agreeing makes the host wait for the device, so it is left out where no rank can have forgotten.
// One does so for a team without jobs, or for a plan that has to bring its model to the device.
void RankTeams::Prepare(RankTeam& team, const Plan& plan) {
  if (plan.only_removes()) return;  // Its model need not have come.
  const bool gains_jobs = !plan.admissions.empty() || !plan.moves.empty();
  const LatestPlan latest = std::exchange(latest_plans_[plan.team], {plan.sequence, plan.model});
  const bool may_have_swapped =
      has_several_models_ &&
      (latest.model != plan.model || (layout_.elastic && latest.sequence + 1 != plan.sequence));
  if (replays_transfers_ && has_peers_ && (may_have_swapped || (layout_.elastic && gains_jobs)))
    team.AgreeOnGraphs();
  if (gains_jobs) LimitOtherGraphs(team, graph_budget());
  if (BringsLoras(plan)) LimitOtherAdapters(team);
}

void RankTeams::LimitOtherAdapters(RankTeam& team) {
  teams_with_adapters_.remove(&team);
  teams_with_adapters_.push_front(&team);
  size_t place = 0;
  teams_with_adapters_.remove_if([&](RankTeam* other) {
    if (place++ < kTeamsWithAdapters || other->has_jobs()) return false;
    other->Forget(RankTeam::Spare::kAdapters);
    return true;
  });
}

void RankTeams::LimitOtherGraphs(const RankTeam& team, int64_t bytes) {
  std::multimap<uint64_t, RankTeam*> idle;
  int64_t taken = 0;
  for (RankTeam& other : teams_) {
    const int64_t own = graph_memory_[other.index()].all_bytes;
    if (&other == &team || own == 0) continue;
    taken += own;
    if (!other.has_jobs()) idle.emplace(latest_plans_[other.index()].sequence, &other);
  }
  for (const auto& [sequence, other] : idle) {
    if (taken <= bytes) return;
    taken -= graph_memory_[other->index()].all_bytes;
    other->Forget(RankTeam::Spare::kGraphs);
  }
}

void RankTeams::ForgetGraphs() {
  for (RankTeam& team : teams_) team.Forget(RankTeam::Spare::kGraphs);
}

std::vector<Traffic> RankTeams::TakeTraffic() {
  std::vector<Traffic> traffic;
  for (RankTeam& team : teams_) team.TakeTraffic(traffic);
  if (whole_links_) TakeTrafficOf(*whole_links_, traffic);
  return traffic;
}

}  // namespace tessera::engine
