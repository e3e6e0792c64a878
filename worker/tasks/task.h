// A workload as the engine sees it: all that lies around the networks that ranks share. The rank
// that "starts" jobs is one of the first pipeline stage. The others only follow their steps.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/models/diffusion_model.h"
#include "worker/tasks/request.h"

namespace tessera::tasks {

// One image, video or text under way. In each step the network runs once for each branch.
class Job {
 public:
  // Of latents, which are [frames, height, width, channels] and fp32.
  struct Shape {
    Extent extent;
    int64_t channels = 0;
    int64_t frames = 1;
  };

  virtual ~Job() = default;

  virtual int branches() const { return 1; }
  // A job that ends sooner says so in a Piece. Only a rank that starts can know of that, so all go
  // on with it until a plan removes it.
  virtual int total_steps() const = 0;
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
};

class Task {
 public:
  virtual ~Task() = default;

  // Every rank refuses the same requests.
  virtual absl::StatusOr<std::unique_ptr<Job>> NewJob(const Request& request) const = 0;
  // The decoder's input, given a job's latents.
  virtual at::Tensor DecoderInput(const at::Tensor& latents) const { return latents; }
  virtual int64_t weight_bytes() const = 0;

  // The rest is for a rank that starts.

  virtual nn::Conditioning Condition(const Request& request, int branch,
                                     const models::Adapters& adapters) const = 0;
  virtual at::Tensor HintOf(const Request& /*request*/, const ControlUse& /*control*/) const {
    return {};
  }
  virtual std::vector<std::string> Warnings(const Request& request) const = 0;
  // What the jobs of a batch need of the network's output, row for row.
  virtual at::Tensor Predict(const at::Tensor& output) const { return output; }
};

}  // namespace tessera::tasks
