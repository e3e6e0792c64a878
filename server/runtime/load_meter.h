#pragma once

#include <algorithm>
#include <deque>

#include <absl/time/time.h>

namespace tessera::server {

// The share of the last few seconds that a worker was busy for.
class LoadMeter {
 public:
  static constexpr absl::Duration kWindow = absl::Seconds(3);

  // Of work that has just ended.
  void Record(absl::Duration busy, absl::Time now) {
    while (!spells_.empty() && spells_.front().end < now - kWindow) spells_.pop_front();
    spells_.push_back({now - busy, now});
  }

  double Share(absl::Time now) const {
    absl::Duration busy;
    for (const auto& [start, end] : spells_)
      busy += std::max(end - std::max(start, now - kWindow), absl::ZeroDuration());
    return std::min(absl::FDivDuration(busy, kWindow), 1.0);
  }

 private:
  struct Spell {
    absl::Time start;
    absl::Time end;
  };

  std::deque<Spell> spells_;
};

}  // namespace tessera::server
