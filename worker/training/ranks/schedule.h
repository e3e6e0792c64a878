// The order in which a pipeline's stage takes a step's micro-batches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/choices.h"

namespace tessera::training {

enum class Schedule : uint8_t {
  // All forward passes, then all backward ones (Huang et al., NeurIPS 2019).
  kGpipe,
  // A backward pass as soon as there can be one, so a stage holds no more micro-batches than there
  // are stages from it on (Narayanan et al., ICML 2021). With one stage, plain accumulation.
  kOneForwardOneBackward,
};

inline const Spellings<Schedule> kSchedules = {{"gpipe", Schedule::kGpipe},
                                               {"1f1b", Schedule::kOneForwardOneBackward}};

struct Pass {
  int micro_batch;
  bool is_forward;
};

inline std::vector<Pass> PassesOf(Schedule schedule, int micro_batches, int stage, int stages) {
  const int held =
      schedule == Schedule::kGpipe ? micro_batches : std::min(micro_batches, stages - stage);
  std::vector<Pass> passes;
  for (int forward = 0, backward = 0; backward < micro_batches;) {
    const bool is_forward = forward < micro_batches && forward - backward < held;
    passes.push_back({is_forward ? forward++ : backward++, is_forward});
  }
  return passes;
}

}  // namespace tessera::training
