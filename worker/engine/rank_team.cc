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

void RankTeam::Forget() {
  const MarkerPtr now = device_.Mark();
  now->AwaitSecondsSince(*now);
  graphs_.Clear();
  for (User* user : users_) user->ForgetAdapters();
  has_forgotten_ = true;
}

void RankTeam::AgreeOnGraphs() {
  const auto& [layout, links] = links_.front();
  if (comm::Communicator* const peers = parallel::JoinGraphPeers(*links, layout)) {
    const at::Tensor who_has =
        peers->AllGather(at::full({1}, has_forgotten_, at::dtype(at::kInt).device(device_.id())), 0,
                         std::vector<int64_t>(peers->size(), 1), "graphs");
    if (who_has.any().item<bool>()) Forget();
  }
  has_forgotten_ = false;
}

void TakeTrafficOf(parallel::Links& links, std::vector<Traffic>& traffic) {
  for (const auto& [mode, volumes] : links.TakeTraffic()) {
    for (const auto& [kind, volume] : volumes)
      traffic.push_back({mode, kind.first, kind.second, volume.calls, volume.bytes});
  }
}

}  // namespace tessera::engine
