#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/choices.h"
#include "common/base/extent.h"
#include "common/model_files/model_files.h"
#include "common/net/address.h"
#include "common/topology/mesh.h"
#include "worker/training/ranks/schedule.h"

namespace tessera::training {

enum class Decay : uint8_t { kNone, kLinear, kCosine };

struct LoraShape {
  int64_t rank = 0;          // 0 for no LoRA.
  bool every_layer = false;  // Or else attention's projections.
};

// What of a GPT-2 is not as its model has it. Any but `sequence` makes a new one.
struct TextShape {
  std::optional<int64_t> width, depth, heads, sequence;

  bool is_new() const { return width || depth || heads; }
};

// The flags of tessera-train, which docs/training.md explains.
struct Options {
  ModelFiles files;            // With no model for a new GPT-2 that reads bytes.
  std::filesystem::path data;  // Empty for synthetic data.
  std::filesystem::path out;   // May be empty then.
  bool overwrite = false;
  std::filesystem::path checkpoint;  // Empty for none.
  bool is_checkpoint_named = false;  // Or else it is the default, beside `out`.
  int64_t checkpoint_every = 100;

  int64_t steps = 1000;
  int64_t batch = 4;
  uint64_t seed = 0;
  double learning_rate = 1e-4;
  int64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  double weight_decay = 0.01;
  double max_gradient_norm = 1;

  LoraShape lora;
  std::vector<Extent> sizes;
  std::optional<std::string> caption;
  double caption_dropout = 0;
  TextShape text;

  bool recompute = false;
  Wire compression = Wire::kNone;
  bool shard_optimizer = false;
  Mesh mesh;
  int micro_batches = 1;
  Schedule schedule = Schedule::kOneForwardOneBackward;

  DeviceKind device = DeviceKind::kCpu;
  std::vector<int> device_indices;  // By rank on its host; empty for that rank's own number.
  Dtype dtype = Dtype::kFp32;
  bool tf32 = false;
  std::optional<int> threads;
  std::optional<std::string> own_address;
  std::optional<Address> http;
  bool json = false;

  bool is_synthetic() const { return data.empty(); }
  // The flags that change what is learned and yet may change during a run, with their values.
  std::map<std::string, std::string> LearningFlags() const;
};

// `launched_ranks` is how many processes a launcher has started, if one has. Returns nothing if
// help was asked for, and has been printed.
absl::StatusOr<std::optional<Options>> ParseOptions(const std::vector<std::string>& arguments,
                                                    std::optional<int> launched_ranks);

}  // namespace tessera::training
