#include "worker/engine/moves.h"

#include <utility>
#include <vector>

#include "worker/comm/tensor_lists.h"

namespace tessera::engine {

// What travels is Job::Save's tensors and then the number of steps, or nothing if there is no job.
std::optional<MovedJob> CarryJob(RankTeams& teams, const Team& from, const Team& to,
                                 std::optional<MovedJob> own) {
  const int member = teams.member();
  const at::Device device = teams.device().id();
  // Teams that overlap are nested, so if the job widens this is a rank that stays with it.
  const int sender = from.first;

  if (!from.Has(member)) {
    std::vector<at::Tensor> saved = comm::ReceiveTensors(teams.moves(), sender, device);
    if (saved.empty()) return std::nullopt;
    const int steps = saved.back().item<int>();
    saved.pop_back();
    return MovedJob{.completed_steps = steps, .saved = std::move(saved)};
  }

  std::vector<int> receivers;
  for (int other = to.first; other < to.first + to.size; ++other) {
    if (!from.Has(other)) receivers.push_back(other);
  }
  if (member == sender && !receivers.empty()) {
    std::vector<at::Tensor> saved;
    if (own) {
      saved = own->state->Save();
      saved.push_back(at::tensor(own->completed_steps));
    }
    comm::SendTensors(teams.moves(), receivers, saved, device, "job");
  }
  if (!to.Has(member)) own.reset();
  return own;
}

}  // namespace tessera::engine
