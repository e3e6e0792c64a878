#include "worker/parallel/links.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "worker/comm/subset.h"

namespace tessera::parallel {
namespace {

void Add(const Links::TrafficByMode& traffic, Links::TrafficByMode& total) {
  for (const auto& [mode, volumes] : traffic) {
    for (const auto& [kind, volume] : volumes) total[mode][kind].Add(volume.calls, volume.bytes);
  }
}

}  // namespace

Links::Links(const Mesh& mesh, comm::Communicator& whole, int first, comm::Timeline* waits)
    : mesh_(mesh),
      place_(mesh.Locate(whole.rank() - first)),
      whole_(&whole),
      first_(first),
      waits_(waits) {}

comm::Communicator* Links::Join(std::initializer_list<Axis> axes, const std::string& mode,
                                const std::string& purpose) {
  Coordinates first = place_;
  int rank = 0;
  int size = 1;
  for (const Axis& axis : axes) {
    rank = rank * mesh_.*axis.size + std::exchange(first.*axis.position, 0);
    size *= mesh_.*axis.size;
  }
  return size == 1 ? nullptr : Connect(mode, purpose, first, rank, size, axes);
}

std::vector<comm::Communicator*> Links::JoinPairs(const Axis& axis, const std::string& mode) {
  const int own = place_.*axis.position;
  std::vector<comm::Communicator*> pairs(mesh_.*axis.size);
  for (int other = 0; other < std::ssize(pairs); ++other) {
    if (other == own) continue;
    Coordinates first = place_;
    first.*axis.position = std::min(own, other);
    pairs[other] =
        Connect(mode, std::to_string(std::max(own, other)), first, own < other ? 0 : 1, 2);
  }
  return pairs;
}

std::vector<comm::Communicator*> Links::JoinEnds(const Axis& axis, const std::string& mode,
                                                 int count) {
  Coordinates first = place_;
  const int own = std::exchange(first.*axis.position, 0);
  if ((own == 0) == (own == mesh_.*axis.size - 1)) return {};
  std::vector<comm::Communicator*> ends(count);
  for (int i = 0; i < count; ++i)
    ends[i] = Connect(mode, "ends" + std::to_string(i), first, own == 0 ? 0 : 1, 2);
  return ends;
}

comm::Communicator* Links::Connect(const std::string& mode, const std::string& purpose,
                                   const Coordinates& first, int rank, int size,
                                   std::initializer_list<Axis> axes) {
  const std::string name =
      absl::StrFormat("%s.%s.%d.%d.%d.%d.%d", mode, purpose, first.cfg, first.pipeline, first.patch,
                      first.sequence, first.tensor);
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second;
  std::unique_ptr<comm::Communicator> link =
      whole_ != nullptr ? comm::SubsetOf(*whole_, MembersAlong(axes)) : connect_(name, rank, size);
  link->ShowWaitsOn(waits_);
  return by_name_[name] = by_mode_.emplace_back(mode, std::move(link)).second.get();
}

std::vector<int> Links::MembersAlong(std::initializer_list<Axis> axes) const {
  std::vector<int> members;
  for (int rank = 0; rank < mesh_.group_size(); ++rank) {
    Coordinates other = mesh_.Locate(rank);
    for (const Axis& axis : axes) other.*axis.position = place_.*axis.position;
    if (other.cfg == place_.cfg && other.band() == place_.band() && other.tensor == place_.tensor)
      members.push_back(first_ + rank);
  }
  return members;
}

Links::TrafficByMode Links::TakeTraffic() {
  for (const auto& [mode, link] : by_mode_) Add({{mode, link->TakeTraffic()}}, counted_);
  return std::exchange(counted_, {});
}

Replay Links::CountingTraffic(Replay replay) {
  if (!replay) return nullptr;
  const auto recorded = std::make_shared<std::map<std::vector<int64_t>, TrafficByMode>>();
  return [this, recorded, replay = std::move(replay)](const GraphKey& key, const Tensors& inputs,
                                                      const Computation& computation) {
    // Neither the adapter nor the state changes what is sent.
    std::vector<int64_t> kind = key.variant;
    kind.insert(kind.end(), {key.batch.size(), key.batch.extent.height, key.batch.extent.width});
    Computation counted;
    if (computation) {
      counted = [this, recorded, kind, computation](const Tensors& given) {
        Tensors results = computation(given);
        (*recorded)[kind] = TakeTraffic();
        return results;
      };
    }
    TrafficByMode before = TakeTraffic();
    Tensors outputs = replay(key, inputs, counted);
    TakeTraffic();  // What the ranks' graph caches tell each other belongs to no step.
    counted_ = std::move(before);
    if (computation) Add(recorded->at(kind), counted_);
    return outputs;
  };
}

}  // namespace tessera::parallel
