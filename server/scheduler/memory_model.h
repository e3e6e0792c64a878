#pragma once

#include <map>

namespace tessera::server {

// Learns from a group's reports how much of its spare memory a load takes. A load is the sum of the
// step costs of the jobs that the workers hold, and a share of 1 is all of it on the fullest rank.
class MemoryModel {
 public:
  void Record(double load, double share);
  // False until something has been recorded.
  bool Fits(double load) const;

 private:
  // The most seen for a unit of load, by the load's power of two. Memory grows more slowly than
  // load, so the figure of a smaller load errs on the safe side.
  std::map<int, double> share_per_load_;
};

}  // namespace tessera::server
