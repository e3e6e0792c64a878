#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "worker/weights/checkpoint.h"

namespace tessera::training {

struct Normal {
  double mean = 0;
  double deviation = 0;
};
using WeightRule = std::function<Normal(const std::string& name, at::IntArrayRef shape)>;

// Where training from nothing starts. Each parameter is drawn on the CPU from the seed and its
// name, so it is the same on whatever rank holds it.
std::shared_ptr<const weights::Checkpoint> NewWeights(uint64_t seed, WeightRule rule);

}  // namespace tessera::training
