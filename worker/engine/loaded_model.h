#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "worker/engine/model_runner.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

// One model on one rank: its task, its LoRAs, and its networks for each of the rank's teams.
class LoadedModel {
 public:
  struct Options {
    bool has_fused_kernels = false;
    // If so, the group's ranks load it together, and --partition is about it. Any other model needs
    // no other rank and may be loaded on any thread.
    bool is_default = true;
    StepLoop::Sinks sinks;
  };

  // `setup` has this model's files and dtype. Throws if the layout cannot run it.
  LoadedModel(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
              const Options& options);

  const v1::ModelInfo& info() const { return info_; }
  Dtype dtype() const { return dtype_; }
  const tasks::Task& task() const { return *task_; }
  // Null without a folder.
  tasks::LoraLibrary* loras() { return loras_ ? &*loras_ : nullptr; }
  // Of one team's networks, and the task.
  int64_t weight_bytes() const;
  // This rank's segments, for the log.
  const std::string& summary() const { return main().summary(); }

  // None for a text model.
  const std::optional<planner::StageShape>& stage_shape() const { return shape_; }
  // Before the first plan, with what RankTeams::LeastOf has agreed.
  void SetRoom(int64_t bytes) { shape_.value().room_bytes = bytes; }

  ModelRunner& runner() { return runner_; }

 private:
  const parallel::SplitDenoiser& main() const {
    return networks_.front().backbones.at(main_backbone_);
  }

  bool MergesAdapters(const Setup& setup, const tasks::ModelSpec& model) const;
  std::list<TeamNetworks> LoadBackbones(const Setup& setup, const tasks::ModelSpec& model,
                                        bool is_default) const;
  std::optional<planner::StageShape> ShapeOfModel(const tasks::ModelSpec& model) const;
  bool KeepsTextOnHost(const Setup& setup, const tasks::ModelSpec& model) const;
  std::unique_ptr<tasks::Task> LoadTask(const Setup& setup, const tasks::ModelSpec& model);
  // Returns `networks_`.
  std::list<TeamNetworks>& LoadDecoders(const tasks::ModelSpec& model);

  RankTeams& teams_;
  v1::ModelInfo info_;
  Dtype dtype_;
  at::TensorOptions tensors_;
  bool has_fused_kernels_;
  std::string main_backbone_;
  std::list<TeamNetworks> networks_;  // For the teams that can run it.
  std::optional<planner::StageShape> shape_;
  std::unique_ptr<tasks::Task> task_;
  std::optional<tasks::LoraLibrary> loras_;
  ModelRunner runner_;
};

// Throws if no team of the layout can run the model.
void CheckLayout(const tasks::ModelSpec& model, const Layout& layout);

}  // namespace tessera::engine
