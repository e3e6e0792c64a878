#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "worker/engine/loaded_model.h"

namespace tessera::engine {

// The models that a rank has read, and which of them are on its device. Its functions throw, and
// unless they say otherwise are for the thread that issues the device's work.
class RankModels {
 public:
  struct Issued : StepLoop::Issued {
    MarkerPtr swap_start, swap_end;  // Null if the model was on the device.
  };

  // Loads the default model to the device, together with the other ranks of the group. `setup` is
  // as the rank was given it.
  RankModels(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
             const LoadedModel::Options& options);

  // Of the default model, without its files.
  const ModelDescription& description() const { return description_; }

  // These three may be called from any thread.
  ModelDescription Open(const std::string& name) const;
  // Null if it has none of that number.
  std::shared_ptr<LoadedModel> Find(ModelId id) const;
  // Without the traffic.
  Usage usage() const;

  // From one other thread.
  ModelDescription Read(ModelId id, const std::string& name);
  // Returns the model, or null. To free its host memory takes time, which any thread may spend.
  std::shared_ptr<LoadedModel> Drop(ModelId id);

  // Brings the plan's model to the device if need be. See ModelRunner::Issue.
  std::optional<Issued> Issue(const Plan& plan);

 private:
  std::shared_ptr<LoadedModel> LoadOnly(const Setup& setup, const tasks::ModelSpec& model);
  std::shared_ptr<LoadedModel> LoadFirst(const Setup& setup, const tasks::ModelSpec& model);
  std::shared_ptr<LoadedModel> Shelve(const Setup& setup, const tasks::ModelSpec& model,
                                      const ModelFit& fit);
  ModelFit Fit(Setup setup, const tasks::ModelSpec& model) const;
  int64_t RoomBeside(int64_t weight_bytes) const;
  // Without the stage's shape.
  ModelDescription Describe(const Setup& setup, const tasks::ModelSpec& model,
                            int64_t host_bytes) const;
  void Bring(const LoadedModel& model);
  void ForgetOldAdapters(const Plan& plan);
  void NoteResidents();

  const Setup setup_;
  RankTeams& teams_;
  const LoadedModel::Options options_;
  ModelDescription description_;

  // These are for several models.
  int64_t room_bytes_ = 0;    // With none on the device, and the same on all ranks of the stage.
  int64_t budget_bytes_ = 0;  // For their weights together.
  std::optional<WeightStore> store_;
  // None is ever forgotten: each is small, and so its graphs need no agreement between the ranks,
  // which read at their own times.
  std::map<std::string, std::shared_ptr<Architecture>> architectures_;
  std::map<int, std::list<ModelId>> recent_;  // By team, the latest first.
  ModelId latest_ = 0;

  mutable std::mutex mutex_;  // Guards the rest.
  std::map<ModelId, std::shared_ptr<LoadedModel>> models_;
  int64_t weight_bytes_ = 0;
  std::vector<ModelId> residents_ = {0};
};

}  // namespace tessera::engine
