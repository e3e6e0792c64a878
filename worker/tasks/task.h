// A workload as the engine sees it: all that lies around the networks that ranks share. The rank
// that "starts" jobs is one of the first pipeline stage. The others only follow their steps.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/job/job_spec.h"
#include "worker/models/diffusion_model.h"
#include "worker/nn/step_cache.h"

namespace tessera::tasks {

using worker::v1::Piece;

// How a rank that starts runs its text encoders.
struct TextEncoding {
  bool on_host = false;     // Whether their weights stay in host memory between uses.
  int64_t cache_bytes = 0;  // For encoded prompts.
};

// What a job starts from.
struct JobStart {
  const JobSpec& spec;
  uint64_t seed = 0;
  // What the client has had before a text's replay. These are taken again, whatever is drawn.
  std::vector<int64_t> given_tokens;
  int64_t encoder_tile_values = kUntiled;  // From the engine's plan of memory.
  // If Job::Restore is to follow, which brings the request's images already encoded.
  bool is_restored = false;
};

// One image, video or text under way: a list of phases, through all of which its steps are counted.
// In each step the phase's network runs once for each of the spec's branches.
class Job {
 public:
  // Steps of one network at one size. The job gets new rows, and so new conditioning, for each.
  struct Phase {
    std::string backbone;  // See ModelSpec::backbones.
    Extent size;           // In pixels. Nothing for a text.
    int steps = 0;
    // Those of its whole schedule, of which controls steer their shares. 0 if they steer none.
    int steered_steps = 0;
  };

  // Of latents, which are [frames, height, width, channels] and fp32.
  struct Shape {
    Extent extent;
    int64_t channels = 0;
    int64_t frames = 1;
  };

  virtual ~Job() = default;

  // None is without steps. A job that ends sooner says so in a Piece. Only a rank that starts can
  // know of that, so all go on with it until a plan removes it.
  virtual const std::vector<Phase>& phases() const = 0;

  int total_steps() const {
    int steps = 0;
    for (const Phase& phase : phases()) steps += phase.steps;
    return steps;
  }

  // The index of a step's phase, and the step's number within that.
  std::pair<size_t, int> Locate(int step) const {
    size_t phase = 0;
    while (step >= phases().at(phase).steps) step -= phases()[phase++].steps;
    return {phase, step};
  }

  // Of the network's input.
  virtual Extent ExtentAt(int step) const = 0;
  // [1], if the network reads one.
  virtual at::Tensor Timestep(int /*step*/) const { return {}; }
  // If each step continues one sequence, the length that this may reach.
  virtual std::optional<int64_t> sequence_length() const { return std::nullopt; }
  // If something is to be decoded now: a preview, or after the last step the result.
  virtual std::optional<Shape> ShapeToDecode(int /*completed_steps*/) const { return std::nullopt; }

  // The rest is for a rank that starts.

  // For every branch: [1, height, width, channels], in the network's dtype.
  virtual at::Tensor Input(int step) const = 0;
  // Takes each branch's row of Task::Predict.
  virtual std::optional<Piece> Advance(at::TensorList predictions, int step) = 0;
  virtual at::Tensor LatentsToDecode(int /*completed_steps*/) const { return {}; }

  // Between steps: all that the steps so far have changed, such as the latents, the sampler's
  // history and the generator. Each tensor is on the job's device or the CPU, of any dtype, or
  // undefined. It does not wait for the device, and later steps leave the tensors as they are.
  virtual std::vector<at::Tensor> Save() const { return {}; }
  // Takes a new job of the same spec to where the saved one was, so that both go on alike. It
  // keeps the tensors, each of which is on the CPU if it was, and otherwise on this job's device.
  virtual void Restore(const std::vector<at::Tensor>& /*saved*/, int /*completed_steps*/) {}
};

class Task {
 public:
  virtual ~Task() = default;

  // Every rank refuses the same jobs.
  virtual absl::StatusOr<std::unique_ptr<Job>> NewJob(const JobStart& start) const = 0;

  // Of what Condition returns. Branch 0 follows the prompt, and branch 1 the negative prompt.
  virtual ConditioningShapes ShapesOf(const JobSpec& /*spec*/, const Job::Phase& /*phase*/,
                                      int /*branch*/) const {
    return {};
  }

  // For one row in that phase. Null if it is to run every segment in every step.
  virtual std::unique_ptr<nn::StepCache> NewStepCache(const JobSpec& /*spec*/,
                                                      const Job::Phase& /*phase*/) const {
    return nullptr;
  }

  // The decoder's input, given a job's latents.
  virtual at::Tensor DecoderInput(const at::Tensor& latents) const { return latents; }

  virtual int64_t weight_bytes() const = 0;

  // The rest is for a rank that starts.

  // Unlike all else here, these two may be called from another thread at any time.
  // See JobSpec.text_chunks. It may throw for a prompt that NewJob would refuse.
  virtual int CountChunks(const JobSpec& /*spec*/) const { return 1; }
  // Of the spec's prompt.
  virtual absl::StatusOr<v1::TokenCount> CountTokens(const JobSpec& /*spec*/) const {
    return absl::InvalidArgumentError("this model has no prompt for an image to count");
  }

  virtual nn::Conditioning Condition(const JobSpec& /*spec*/, const Job::Phase& /*phase*/,
                                     int /*branch*/, const models::Adapters& /*adapters*/) const {
    return {};
  }

  // For a phase of that size. See JobStart for the tiles.
  virtual at::Tensor HintOf(const v1::GenerateRequest& /*request*/, const v1::Control& /*control*/,
                            Extent /*size*/, int64_t /*encoder_tile_values*/) const {
    return {};
  }

  virtual std::vector<std::string> Warnings(const JobSpec& spec) const = 0;

  // What the jobs of a batch need of the network's output, row for row.
  virtual at::Tensor Predict(const at::Tensor& output) const { return output; }
};

}  // namespace tessera::tasks
