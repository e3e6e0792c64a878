#include "server/scheduler/memory_model.h"

#include <algorithm>
#include <cmath>

namespace tessera::server {

void MemoryModel::Record(double load, double share) {
  if (load <= 0) return;
  double& most = share_per_load_[std::ilogb(load)];
  most = std::max(most, share / load);
}

bool MemoryModel::Fits(double load) const {
  constexpr double kUsableShare = 0.9;  // The rest is for fragmentation.
  if (share_per_load_.empty()) return false;
  auto nearest = share_per_load_.upper_bound(std::ilogb(load));
  if (nearest != share_per_load_.begin()) --nearest;
  return load * nearest->second <= kUsableShare;
}

}  // namespace tessera::server
