#pragma once

#include <map>

namespace tessera::server {

// Learns from a lane's reports how much of its spare memory a model's jobs take. A load is the sum
// of the memory costs of the jobs that the workers hold, and a share of 1 is all of it on the
// fullest rank.
//
// Steps take memory by the load. A job's end, which decodes it, takes more by that job's cost
// alone, since jobs are decoded one at a time.
class MemoryModel {
 public:
  // `ending_cost` is that of the largest job that the plan ended; 0 if none.
  void Record(double load, double share, double ending_cost);
  // Holds for the next hundred jobs, since the memory may have gone to another program.
  void RecordExhaustion(double load);
  // False until something has been recorded. `held_share` is taken whatever the load, such as by
  // graphs. It includes the running batch's: a larger batch needs its own graph before that can go.
  bool Fits(double load, double largest_cost, double held_share = 0) const;

 private:
  // The largest share seen for a unit of size, by the size's power of two. Memory grows more slowly
  // than size, so the figure of a smaller size errs on the safe side.
  class Curve {
   public:
    bool empty() const { return share_per_size_.empty(); }
    void Record(double size, double share);
    double At(double size) const;  // 0 if it is empty.

   private:
    std::map<int, double> share_per_size_;
  };

  Curve steps_;
  Curve ends_;
  double exhausting_load_ = 0;
  int ends_until_forgiven_ = 0;
};

}  // namespace tessera::server
