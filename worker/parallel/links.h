#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/topology/mesh.h"
#include "worker/comm/communicator.h"
#include "worker/parallel/replay.h"

namespace tessera::parallel {

// The mode and the collective whose transfers go on while the rank computes.
inline constexpr char kShardMode[] = "shard";
inline constexpr char kBackgroundSend[] = "async_send";

// One rank's communicators within its group.
class Links {
 public:
  // `waits` may be null.
  Links(const Mesh& mesh, const Coordinates& place, comm::Connector connect, comm::Timeline* waits)
      : mesh_(mesh), place_(place), connect_(std::move(connect)), waits_(waits) {}
  // For a team, whose ranks are those of `whole` from `first` on. Its communicators are subsets of
  // that one, so joining them waits for nobody. `mesh` has no pipeline.
  Links(const Mesh& mesh, comm::Communicator& whole, int first, comm::Timeline* waits);

  const Coordinates& place() const { return place_; }

  // Connects the ranks that differ from this one only along `axes`, and waits for them. Null if
  // there are no others. Its traffic counts toward `mode`; `purpose` tells apart several of a mode.
  // Joining again returns the same communicator, and may be done on any thread.
  comm::Communicator* Join(std::initializer_list<Axis> axes, const std::string& mode,
                           const std::string& purpose = "");

  // Connects this rank with each other one along `axis`, by that one's position; the entry at its
  // own is null. In each pair the earlier position is rank 0.
  std::vector<comm::Communicator*> JoinPairs(const Axis& axis, const std::string& mode);
  // Connects the first rank along `axis`, as rank 0, with the last, `count` times over. Those
  // between them get nothing.
  std::vector<comm::Communicator*> JoinEnds(const Axis& axis, const std::string& mode, int count);

  using TrafficByMode = std::map<std::string, comm::Traffic>;
  // Since the last call.
  TrafficByMode TakeTraffic();

  // For computations that use these links: a replay sends without the communicators' knowledge, so
  // this counts for it what the recording sent. Null if `replay` is.
  Replay CountingTraffic(Replay replay);

 private:
  // `first` is the place of the communicator's rank 0.
  comm::Communicator* Connect(const std::string& mode, const std::string& purpose,
                              const Coordinates& first, int rank, int size,
                              std::initializer_list<Axis> axes = {});
  // Within `whole_`, the ranks that differ from this one only along `axes`.
  std::vector<int> MembersAlong(std::initializer_list<Axis> axes) const;

  Mesh mesh_;
  Coordinates place_;
  comm::Connector connect_;
  comm::Communicator* whole_ = nullptr;  // In its place.
  int first_ = 0;
  comm::Timeline* waits_;
  std::vector<std::pair<std::string, std::unique_ptr<comm::Communicator>>> by_mode_;
  std::map<std::string, comm::Communicator*> by_name_;
  TrafficByMode counted_;
};

}  // namespace tessera::parallel
