#pragma once

#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <absl/time/time.h>

#include "common/topology/teams.h"

namespace tessera::server {

// What one model's work takes: the planner's figures, corrected by what the workers report.
//
// Its costs are weighted: a request's own, times weight(), which makes them the seconds that one
// rank is projected to compute for, and so comparable between models. A text's step costs 1 and is
// nearly all fixed time, so there that counts too.
class ModelTimes {
 public:
  explicit ModelTimes(const std::vector<StepTime>& projected = {}, bool is_text = false);

  double weight() const { return weight_; }
  // For memory costs, which no fixed time is part of.
  double memory_weight() const { return memory_weight_; }

  // A shape that has not been measured near this cost gets the benefit of the doubt, so that it is
  // tried if it might be the quickest. One that was not projected is slower than a single rank.
  double StepSeconds(TeamShape shape, double cost, absl::Time now) const;
  void RecordStep(TeamShape shape, double cost, double seconds, absl::Time now);

  // Of one job, which a move repeats.
  double admission_seconds() const { return admissions_.Least().value_or(0); }
  void RecordAdmission(double seconds) { admissions_.Add(seconds); }
  double swap_seconds() const { return swaps_.Least().value_or(0); }
  void RecordSwap(double seconds) { swaps_.Add(seconds); }

 private:
  // The least of the latest few is what counts: recording a graph, waiting for a late rank and
  // other programs only ever add time.
  class Samples {
   public:
    void Add(double value);
    std::optional<double> Least(size_t at_least = 1) const;

   private:
    std::deque<double> latest_;
  };

  struct Correction {
    Samples ratios;  // Measured over projected.
    absl::Time updated;
  };

  std::optional<double> RatioOf(TeamShape shape, double cost, absl::Time now) const;

  double weight_ = 1;
  double memory_weight_ = 1;
  std::map<TeamShape, StepTime> projected_;
  std::map<std::pair<TeamShape, int>, Correction> corrections_;  // By the cost's power of two.
  Samples admissions_;
  Samples swaps_;
};

}  // namespace tessera::server
