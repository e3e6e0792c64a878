#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include "common/topology/planner/memory.h"
#include "worker/engine/messages.h"

namespace tessera::tasks {
struct ModelSpec;
}

namespace tessera::engine {

// Where an engine's results go. Called from the engine's own threads, perhaps at the same time.
class Reporter {
 public:
  virtual ~Reporter() = default;

  // From within Engine::Create, before it checks a fused form and with "" after the last; never if
  // there is nothing to check. Every rank of a group makes the same calls. May wait for the others.
  virtual void OnCheck(const std::string& form) = 0;
  // In the order of the plans.
  virtual void OnPlanDone(const PlanDone& report) = 0;
  virtual void OnImage(EncodedImage image) = 0;
  // In order, and from one rank of a team.
  virtual void OnPiece(const worker::v1::Piece& piece) = 0;
  // The device failed after Run had returned.
  virtual void OnFailure(const absl::Status& status) = 0;
};

// One rank: its share of the model, on its device. Tensor code throws; this is where that becomes a
// status. Create it and call it on one thread, which then issues all of the device's work.
class Engine {
 public:
  // Checks the whole model, joins the other ranks of the group, loads this rank's weights and warms
  // up. Before the loading, `review` may change the model, or refuse it by throwing.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const Setup& setup, Reporter& reporter,
      const std::function<void(tasks::ModelSpec&)>& review = nullptr);
  ~Engine();

  const v1::ModelInfo& model_info() const;
  Dtype dtype() const;
  Usage usage() const;
  // None for a text model.
  const std::optional<planner::StageShape>& stage_shape() const;

  // Returns once the plan's work is queued on the device. Only the ranks of its team report it.
  // After a failure the rank is out of step with its group, which must be ended.
  absl::Status Run(const Plan& plan);
  // Between plans. Whatever goes wrong shows when a job needs those LoRAs.
  void HoldLoras(const tasks::LoraHold& hold);

  // These three may be called from other threads at any time.
  void PreloadLoras(const std::vector<std::string>& names);
  // On the first rank of a group.
  absl::StatusOr<v1::TokenCount> CountTokens(const JobSpec& spec) const;
  // See JobSpec.text_chunks. 0 for a prompt that cannot be read.
  int CountChunks(const JobSpec& spec) const;

 private:
  class Impl;
  explicit Engine(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera::engine
