// One job's first steps with no coordinator, for the tools that measure a rank.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/extent.h"
#include "worker/engine/messages.h"

namespace tessera::engine {

// Is called on the thread that issues the device's work, which the device may not have done yet.
// What it throws ends the dry run.
class DryRunObserver {
 public:
  virtual ~DryRunObserver() = default;

  // After each step, with a count from 1.
  virtual void OnStepsIssued(int count) = 0;
  // After the steps, if the rank decodes. It has decoded at this size before.
  virtual void BeforeDecoding() = 0;
  virtual void AfterDecoding() = 0;
};

// A guided image or video, or a text. What is left out is the model's default.
struct DryRunOptions {
  std::optional<Extent> size;
  std::optional<int> frames;
  int steps = 1;
  DryRunObserver* observer = nullptr;  // Without one, nothing is decoded.
};

// In pixels. All zero for a text.
struct OutputSize {
  int width = 0;
  int height = 0;
  int frames = 0;
};

struct DryRunResult {
  OutputSize size;
  std::vector<double> step_seconds;
  Usage usage;  // With the traffic of the steps alone, perhaps several entries of a kind.
  // The last step's, for every branch. Empty except on the first pipeline stage.
  std::vector<float> prediction;
  // For each weight that the rank loaded of the network that steps: its shape, and what part.
  std::map<std::string, std::string> weights;
};

// Every rank of the setup's group makes the same call.
absl::StatusOr<DryRunResult> DryRun(const Setup& setup, const DryRunOptions& dry_run);

// The GPUs that a process can see. It starts CUDA, so never call it before a fork.
int CountGpus();

}  // namespace tessera::engine
