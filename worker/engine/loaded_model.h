#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "worker/engine/model_fit.h"
#include "worker/engine/model_runner.h"

namespace tessera::engine {

// What the fine-tunes of one architecture share: their backbones, and so their graphs, and the
// regions of the device in which their weights take turns.
struct Architecture {
  std::map<int, Backbones> backbones;  // By team.
  WeightStore::Regions regions;
};

// One model on one rank: its task, its LoRAs, and its networks for each of the rank's teams, which
// have one copy of the weights between them.
class LoadedModel {
 public:
  // For one of several models, whose weights wait in `store` until they are brought to the device.
  struct Shelving {
    ModelFit fit;
    WeightStore& store;
    std::map<std::string, std::shared_ptr<Architecture>>& architectures;
  };

  struct Options {
    bool has_fused_kernels = false;
    StepLoop::Sinks sinks;
    const Shelving* shelving = nullptr;
  };

  // `setup` has this model's files, dtype and partition. Throws if the layout cannot run it. One of
  // several needs no other rank, but for `--partition profile`, and may be loaded on any thread.
  LoadedModel(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
              const Options& options);

  const tasks::Task& task() const { return *task_; }
  // Null without a folder.
  tasks::LoraLibrary* loras() { return loras_ ? &*loras_ : nullptr; }
  int64_t weight_bytes() const { return weight_bytes_; }
  // Empty for the only model, whose weights are on the device for good.
  const WeightStore::Placement& placement() const { return placement_; }
  // This rank's segments, for the log.
  const std::string& summary() const { return summary_; }

  // None for a text model.
  const std::optional<planner::StageShape>& stage_shape() const { return shape_; }
  // What jobs may take of the device. It is set before the first plan, and to the same on all ranks
  // that must tile alike.
  int64_t room_bytes() const { return room_bytes_; }
  void SetRoom(int64_t bytes);

  ModelRunner& runner() { return runner_.value(); }
  // On the thread that issues the device's work, once it has no jobs. It runs no more plans, and
  // may then be destroyed on any thread.
  void Retire();

 private:
  bool KeepsTextOnHost(const Setup& setup, const tasks::ModelSpec& model,
                       const Layout& narrowest) const;
  void Shelve(const Setup& setup, const tasks::ModelSpec& model, const Shelving& shelving,
              WeightStore::Sets& sets, size_t of_backbones);

  RankTeams& teams_;
  WeightStore::Placement placement_;
  std::shared_ptr<Architecture> architecture_ = std::make_shared<Architecture>();
  std::list<TeamNetworks> networks_;  // For the teams that can run it.
  std::optional<planner::StageShape> shape_;
  std::unique_ptr<tasks::Task> task_;
  std::optional<tasks::LoraLibrary> loras_;
  std::optional<ModelRunner> runner_;
  std::string summary_;
  int64_t weight_bytes_ = 0;
  int64_t room_bytes_ = 0;
};

}  // namespace tessera::engine
