#include "worker/engine/rank_team.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "worker/parallel/split_denoiser.h"

namespace tessera::engine {

RankTeam::RankTeam(int index, Team team, int member, Device& device,
                   std::function<int64_t()> graph_budget, GraphCache::Account graph_account)
    : index_(index),
      team_(team),
      is_first_(member == team.first),
      device_(device),
      graphs_(device, std::move(graph_budget), std::move(graph_account)) {}

parallel::Links& RankTeam::AddLinks(const Layout& layout, std::unique_ptr<parallel::Links> links) {
  return *links_.emplace_back(layout, std::move(links)).second;
}

parallel::Links& RankTeam::links(const Layout& layout) const {
  for (const auto& [own, links] : links_) {
    if (own.mesh.sequence == layout.mesh.sequence) return *links;
  }
  throw std::logic_error("no team has the layout " + layout.mesh.ToString());
}

void RankTeam::TakeTraffic(std::vector<Traffic>& traffic) {
  for (const auto& [layout, links] : links_) TakeTrafficOf(*links, traffic);
}

bool RankTeam::has_jobs() const { return std::ranges::any_of(users_, &User::has_jobs); }

// The graphs of adapters that are gone go at the cache's next eviction.
void RankTeam::Forget(Spare spare) {
  if (spare == Spare::kNone) return;
  const MarkerPtr now = device_.Mark();
  now->AwaitSecondsSince(*now);
  if (spare == Spare::kGraphs) graphs_.Clear();
  for (User* user : users_) user->ForgetAdapters();
  forgotten_ = std::max(forgotten_, spare);
}

void RankTeam::AgreeOnGraphs() {
  const auto& [layout, links] = links_.front();
  comm::Communicator* const peers = parallel::JoinGraphPeers(*links, layout);
  if (peers != nullptr) {
    const at::Tensor all = GatherNumbers(peers, static_cast<int>(forgotten_), device_.id());
    Forget(static_cast<Spare>(all.max().item<int>()));
  }
  forgotten_ = Spare::kNone;
}

at::Tensor GatherNumbers(comm::Communicator* ranks, int64_t own, at::Device device) {
  if (ranks == nullptr) return at::tensor(own);
  at::Tensor all =
      ranks->AllGather(at::tensor(own).to(device), 0, std::vector<int64_t>(ranks->size(), 1), "");
  ranks->TakeTraffic();  // It belongs to no step.
  return all;
}

void TakeTrafficOf(parallel::Links& links, std::vector<Traffic>& traffic) {
  for (const auto& [mode, volumes] : links.TakeTraffic()) {
    for (const auto& [kind, volume] : volumes)
      traffic.push_back({mode, kind.first, kind.second, volume.calls, volume.bytes});
  }
}

}  // namespace tessera::engine
