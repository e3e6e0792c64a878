#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/model_files/model_catalog.h"
#include "server/cluster/served_model.h"
#include "server/metrics/metrics.h"
#include "server/scheduler/scheduler.h"

namespace tessera::server {

// Gives a number to each version of each model that has been asked for, and knows their states.
// Lives on the event loop, and reads no disk after its construction.
class ModelRegistry {
 public:
  // Beyond so many, those that nothing holds are forgotten, to be opened anew.
  static constexpr size_t kMostModels = 256;

  ModelRegistry(const ClusterOptions& options, Scheduler& scheduler, Metrics& metrics);

  const ModelPtr& default_model() const { return default_; }
  // The versions that new requests get, by name, without the default.
  const std::map<std::string, ModelPtr>& current() const { return current_; }

  // For files that have just been looked up. It may have failed.
  ModelPtr VersionOf(const CatalogEntry& entry, absl::Time now);
  // New requests get another version from now on. Those that have this one keep it.
  void Retire(ServedModel& model);

  void SetState(ServedModel& model, v1::ModelState state);
  v1::ModelStatus StatusOf(const std::string& name) const;
  void Describe(v1::ClusterInfo& info) const;

 private:
  void ForgetUnused();

  const ClusterOptions& options_;
  Scheduler& scheduler_;
  Metrics& metrics_;
  const ModelPtr default_;
  std::map<std::string, ModelPtr> current_;
  std::vector<ModelPtr> retired_;
  ModelId next_id_ = kDefaultModel + 1;
};

}  // namespace tessera::server
