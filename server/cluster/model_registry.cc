#include "server/cluster/model_registry.h"

#include <memory>
#include <utility>

namespace tessera::server {

ModelRegistry::ModelRegistry(const ClusterOptions& options, Scheduler& scheduler, Metrics& metrics)
    : options_(options),
      scheduler_(scheduler),
      metrics_(metrics),
      default_(std::make_shared<ServedModel>(ServedModel{.name = options.files.DisplayName(),
                                                         .memory = MemoryLimit(options.layout)})) {
  SetState(*default_, v1::MODEL_STATE_LOADING);
}

ModelPtr ModelRegistry::VersionOf(const CatalogEntry& entry, absl::Time now) {
  if (entry.is_default) return default_;
  LoadFaults faults;
  if (const auto known = current_.find(entry.name); known != current_.end()) {
    ServedModel& model = *known->second;
    if (model.stamp == entry.stamp) {
      model.last_used = now;
      if (model.failure.ok() || now < model.retry_time) return known->second;
      faults = model.faults;
    }
    Retire(model);
  }
  ForgetUnused();
  metrics_.AddModel(entry.name);
  return current_[entry.name] =
             std::make_shared<ServedModel>(ServedModel{.id = next_id_++,
                                                       .name = entry.name,
                                                       .stamp = entry.stamp,
                                                       .location = entry.files.model,
                                                       .memory = MemoryLimit(options_.layout),
                                                       .faults = faults,
                                                       .last_used = now});
}

void ModelRegistry::Retire(ServedModel& model) {
  if (!model.is_current) return;
  SetState(model, v1::MODEL_STATE_ON_DISK);
  model.is_current = false;
  retired_.push_back(std::move(current_.extract(model.name).mapped()));
}

// Only the event loop makes a pointer out of the registry's own, so a count of 1 stays.
void ModelRegistry::ForgetUnused() {
  while (current_.size() >= kMostModels) {
    ServedModel* oldest = nullptr;
    for (const auto& [name, model] : current_) {
      if (model.use_count() == 1 && (oldest == nullptr || model->last_used < oldest->last_used))
        oldest = model.get();
    }
    if (oldest == nullptr) break;
    Retire(*oldest);
  }
  std::erase_if(retired_, [&](const ModelPtr& model) {
    if (model.use_count() > 1) return false;
    scheduler_.RemoveModel(model->id);
    return true;
  });
}

void ModelRegistry::SetState(ServedModel& model, v1::ModelState state) {
  if (std::exchange(model.state, state) != state && model.is_current)
    metrics_.SetModelState(model.name, state);
}

v1::ModelStatus ModelRegistry::StatusOf(const std::string& name) const {
  v1::ModelStatus status;
  status.set_name(name);
  const auto other = current_.find(name);
  if (other == current_.end() && name != default_->name) return status;
  const ServedModel& model = other == current_.end() ? *default_ : *other->second;
  status.set_state(model.state);
  status.set_error(std::string(model.failure.message()));
  if (model.info) {
    status.set_task(model.info->task());
    status.set_pipeline(model.info->pipeline());
  }
  return status;
}

void ModelRegistry::Describe(v1::ClusterInfo& info) const {
  *info.add_models() = StatusOf(default_->name);
  for (const auto& [name, model] : current_) {
    if (model->state != v1::MODEL_STATE_ON_DISK) *info.add_models() = StatusOf(name);
  }
}

}  // namespace tessera::server
