#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/topology/planner/memory.h"
#include "common/topology/teams.h"
#include "worker/engine/loaded_files.h"
#include "worker/engine/messages.h"

namespace tessera::tasks {
struct ModelSpec;
}

namespace tessera::engine {

// What a rank tells of a model. See Ready in worker.proto.
struct ModelDescription {
  v1::ModelInfo info;
  Dtype dtype = Dtype::kFp32;
  std::optional<planner::StageShape> stage_shape;  // None for a text model.
  std::vector<StepTime> step_times;
  int64_t host_bytes = 0;
  int64_t host_room_bytes = 0;
  std::vector<LoadedFile> files;  // Only of one that has been read.
};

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

// One rank: its share of the models, on its device. Tensor code throws; this is where that becomes
// a status. Create it and call it on one thread, which then issues all of the device's work.
class Engine {
 public:
  // Checks the whole default model, joins the other ranks of the group, loads this rank's weights
  // and warms up. Before the loading, `review` may change the model, or refuse it by throwing.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const Setup& setup, Reporter& reporter,
      const std::function<void(tasks::ModelSpec&)>& review = nullptr);
  ~Engine();

  // Of the default model, without its files.
  const ModelDescription& description() const;
  const v1::ModelInfo& model_info() const { return description().info; }
  Dtype dtype() const { return description().dtype; }
  const std::optional<planner::StageShape>& stage_shape() const {
    return description().stage_shape;
  }
  // From any thread.
  Usage usage() const;

  // See ModelOrder in worker.proto. A failure of the first two leaves the rank as it was.
  // From any thread, which it keeps for as long as it takes.
  absl::StatusOr<ModelDescription> OpenModel(const std::string& name) const;
  // Returns at once. `done` is called on another thread, in the order of the calls.
  void ReadModel(ModelId model, const std::string& name,
                 std::function<void(const absl::StatusOr<ModelDescription>&)> done);
  absl::Status DropModel(ModelId model);

  // Returns once the plan's work is queued on the device. Only the ranks of its team report it.
  // After a failure the rank is out of step with its group, which must be ended.
  absl::Status Run(const Plan& plan);
  // Between plans. It passes over a model that is not there, and whatever else goes wrong shows
  // when a job needs those LoRAs.
  void HoldLoras(ModelId model, const tasks::LoraHold& hold);

  // These three may be called from other threads at any time, and refuse a model that is not there.
  absl::Status PreloadLoras(ModelId model, const std::vector<std::string>& names);
  // On the first rank of a group.
  absl::StatusOr<v1::TokenCount> CountTokens(ModelId model, const JobSpec& spec) const;
  // See JobSpec.text_chunks. 0 for a prompt that cannot be read.
  absl::StatusOr<int> CountChunks(ModelId model, const JobSpec& spec) const;

 private:
  class Impl;
  explicit Engine(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace tessera::engine
