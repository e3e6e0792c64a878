#include "server/scheduler/memory_model.h"

#include <algorithm>
#include <cmath>

namespace tessera::server {

void MemoryModel::Curve::Record(double size, double share) {
  double& most = share_per_size_[std::ilogb(size)];
  most = std::max(most, share / size);
}

double MemoryModel::Curve::At(double size) const {
  if (empty()) return 0;
  auto nearest = share_per_size_.upper_bound(std::ilogb(size));
  if (nearest != share_per_size_.begin()) --nearest;
  return size * nearest->second;
}

void MemoryModel::Record(double load, double share, double ending_cost) {
  if (load <= 0) return;
  if (ending_cost == 0) return steps_.Record(load, share);
  ends_.Record(ending_cost, share - steps_.At(load));
  if (ends_until_forgiven_ > 0) --ends_until_forgiven_;
}

void MemoryModel::RecordExhaustion(double load) {
  exhausting_load_ = ends_until_forgiven_ > 0 ? std::min(exhausting_load_, load) : load;
  ends_until_forgiven_ = 100;
}

bool MemoryModel::Fits(double load, double largest_cost, double held_share) const {
  constexpr double kUsableShare = 0.9;  // The rest is for fragmentation.
  constexpr double kEndOverStep = 7;    // A guess, until an end has been seen.
  if (ends_until_forgiven_ > 0 && load >= exhausting_load_) return false;
  const double room = kUsableShare - held_share;
  // Jobs of one step are nothing but ends.
  if (steps_.empty()) return !ends_.empty() && ends_.At(load) <= room;
  const double end =
      ends_.empty() ? kEndOverStep * steps_.At(largest_cost) : ends_.At(largest_cost);
  return steps_.At(load) + end <= room;
}

}  // namespace tessera::server
