// The part of ModelLoader that decides which group opens, reads, drains and drops what.
#include <algorithm>
#include <utility>

#include <absl/time/clock.h>

#include "server/cluster/model_loader.h"

namespace tessera::server {

void ModelLoader::Advance() {
  if (!stopped_.ok()) return;
  const bool is_any_up = std::ranges::any_of(replicas_, &Replica::up);
  ServedModel& default_model = *context_.registry.default_model();
  if (!context_.options.files.has_several_models()) {
    return context_.registry.SetState(
        default_model, is_any_up ? v1::MODEL_STATE_ON_DEVICE : v1::MODEL_STATE_LOADING);
  }
  context_.registry.SetState(default_model, StateOf(kDefaultModel, is_any_up));

  const absl::Time now = absl::Now();
  for (int group = 0; group < std::ssize(replicas_); ++group) {
    for (auto& [id, load] : loads_) {
      const bool is_obsolete = !load.model->is_current && load.demand.requests == 0;
      if (is_obsolete && load.copies.contains(group) && !context_.listener.IsInUse(group, id))
        Drop(group, load);
    }
    TrySuspects(group, now);
    Replica& replica = replicas_[group];
    const bool takes_jobs = replica.up && !replica.trial_end;
    if (std::exchange(replica.takes_default, takes_jobs) != takes_jobs)
      context_.scheduler.SetModelReady(group, kDefaultModel, takes_jobs);
  }
  OpenModels(now);
  ReadModels(now);
  for (auto& [id, load] : loads_) Publish(load);
  std::erase_if(loads_, [&](const auto& entry) {
    const Load& load = entry.second;
    return load.demand.requests == 0 && !IsWanted(load) && HoldersOf(load) == 0 &&
           OrdersFor(load, wire::ModelOrder::OPEN) == 0;
  });
}

bool ModelLoader::IsWanted(const Load& load) const {
  const ServedModel& model = *load.model;
  return model.failure.ok() && (load.demand.jobs > 0 || until_open_.HasAny(model.id) ||
                                (load.reads_ahead && model.is_current));
}

// Such a one waits for the group that it brought down, and leaves the others in peace.
bool ModelLoader::IsSuspect(const Load& load, absl::Time now) const {
  const LoadFaults& faults = load.model->faults;
  return faults.is_suspect && now < faults.latest + context_.options.timeouts.patience();
}

bool ModelLoader::TakesOrder(int group, wire::ModelOrder::Kind kind) const {
  const Replica& replica = replicas_[group];
  return replica.up && !replica.trial_end && !replica.orders.contains(kind);
}

void ModelLoader::TrySuspects(int group, absl::Time now) {
  Replica& replica = replicas_[group];
  if (!replica.trial_end) return;
  if (now < *replica.trial_end) {
    if (!replica.orders.empty()) return;
    for (auto& [id, load] : loads_) {
      if (!load.model->faults.is_suspect || !IsWanted(load) || load.copies.contains(group) ||
          OrdersFor(load, wire::ModelOrder::OPEN) > 0 ||
          OrdersFor(load, wire::ModelOrder::READ) > 0 || load.refused_until.contains(group)) {
        continue;
      }
      if (!load.model->info) return Send(group, load, wire::ModelOrder::OPEN);
      if (RoomFor(load, group, now).victims.empty())
        return Send(group, load, wire::ModelOrder::READ);
    }
  }
  replica.trial_end.reset();
}

void ModelLoader::OpenModels(absl::Time now) {
  for (const bool is_awaited : {true, false}) {
    for (auto& [id, load] : loads_) {
      if (load.model->info || until_open_.HasAny(id) != is_awaited || !IsWanted(load) ||
          IsSuspect(load, now) || OrdersFor(load, wire::ModelOrder::OPEN) > 0) {
        continue;
      }
      int group = 0;
      while (group < std::ssize(replicas_) && !TakesOrder(group, wire::ModelOrder::OPEN)) ++group;
      if (group == std::ssize(replicas_)) return;
      Send(group, load, wire::ModelOrder::OPEN);
    }
  }
}

// What is to be drained is decided anew each time, so a drain ends when its reason does.
void ModelLoader::ReadModels(absl::Time now) {
  std::set<int> free;
  for (int group = 0; group < std::ssize(replicas_); ++group) {
    if (TakesOrder(group, wire::ModelOrder::READ)) free.insert(group);
  }
  std::vector<Load*> wanted;
  for (auto& [id, load] : loads_) {
    if (load.model->info && IsWanted(load) && !IsSuspect(load, now)) wanted.push_back(&load);
  }
  std::ranges::stable_sort(wanted, {}, &Load::waiting_since);

  Drains drains;
  const auto place = [&](Load& load, Eviction most) {
    if (const std::optional<int> group = Place(load, free, most, drains, now)) free.erase(*group);
  };
  const auto is_served = [](const Load& load) {
    return std::ranges::any_of(load.copies, [](const auto& at) { return !at.second.is_draining; });
  };
  // One that no group serves has a group to itself until it has been read, so it cannot starve.
  for (Load* load : wanted) {
    if (load->demand.jobs > 0 && !is_served(*load) && OrdersFor(*load, wire::ModelOrder::READ) == 0)
      place(*load, Eviction::kNotYet);
  }
  // Further groups follow once one has shown that it can be read, and disturb no busy model.
  for (Load* load : wanted) {
    if (load->model->is_current && is_served(*load) && HoldersOf(*load) < load->demand.jobs)
      place(*load, Eviction::kIdle);
  }
  for (Load* load : wanted) {
    if (load->reads_ahead && load->model->is_current && (is_served(*load) || HoldersOf(*load) == 0))
      place(*load, Eviction::kNone);
  }
  for (auto& [id, load] : loads_) {
    for (auto& [group, copy] : load.copies) copy.is_draining = drains.contains({group, id});
  }
}

std::optional<int> ModelLoader::Place(Load& load, const std::set<int>& groups, Eviction most,
                                      Drains& drains, absl::Time now) {
  std::erase_if(load.refused_until,
                [&](const auto& refusal) { return refusal.second <= now || HoldersOf(load) == 0; });
  std::optional<int> best;
  CacheRoom best_room;
  for (const int group : groups) {
    if (load.copies.contains(group) || load.refused_until.contains(group)) continue;
    CacheRoom room = RoomFor(load, group, now);
    if (room.eviction > most || (best && room.eviction >= best_room.eviction)) continue;
    best = group;
    best_room = std::move(room);
  }
  if (!best || best_room.eviction == Eviction::kNotYet) return best;

  const auto is_in_use = [&](ModelId victim) { return context_.listener.IsInUse(*best, victim); };
  if (std::ranges::any_of(best_room.victims, is_in_use)) {
    for (const ModelId victim : best_room.victims) {
      drains.emplace(*best, victim);
      loads_.at(victim).copies.at(*best).is_draining = true;
    }
  } else {
    for (const ModelId victim : best_room.victims) Drop(*best, loads_.at(victim));
    Send(*best, load, wire::ModelOrder::READ);
  }
  return best;
}

CacheRoom ModelLoader::RoomFor(const Load& load, int group, absl::Time now) const {
  std::vector<CachedModel> cached;
  for (const auto& [id, other] : loads_) {
    if (!other.copies.contains(group)) continue;
    cached.push_back(
        {id, other.model->host_bytes, EvictionOf(other, group, now), other.model->last_used});
  }
  return FindCacheRoom(std::move(cached), replicas_[group].capacity, load.model->host_bytes);
}

Eviction ModelLoader::EvictionOf(const Load& load, int group, absl::Time now) const {
  const ServedModel& model = *load.model;
  const Copy& copy = load.copies.at(group);
  const bool is_served_elsewhere = std::ranges::any_of(
      load.copies, [&](const auto& at) { return at.first != group && !at.second.is_draining; });
  // Replaced files cannot be read again, but no new request comes for them either. Only a client
  // that has stopped reading could keep them for ever.
  if (!model.is_current && load.demand.requests > 0 && !is_served_elsewhere &&
      (load.demand.jobs > 0 || now < model.last_used + context_.options.timeouts.patience())) {
    return Eviction::kNotYet;
  }
  if (load.demand.jobs == 0 && !context_.listener.IsInUse(group, model.id)) return Eviction::kIdle;
  if (copy.is_draining) return Eviction::kUnderWay;
  const bool has_had_turn = now >= copy.turn_end && load.uses > copy.earlier_uses;
  return has_had_turn || is_served_elsewhere || load.demand.jobs == 0 ? Eviction::kDrain
                                                                      : Eviction::kNotYet;
}

void ModelLoader::Publish(Load& load) {
  ServedModel& model = *load.model;
  bool is_ready = false;
  for (auto& [group, copy] : load.copies) {
    const bool takes_jobs = !copy.is_draining && !replicas_[group].trial_end;
    if (std::exchange(copy.is_ready, takes_jobs) != takes_jobs)
      context_.scheduler.SetModelReady(group, model.id, takes_jobs);
    is_ready = is_ready || takes_jobs;
  }
  if (model.failure.ok()) {
    const bool is_needed = HoldersOf(load) > 0 || load.demand.jobs > 0;
    context_.registry.SetState(
        model, is_needed ? StateOf(model.id, !load.copies.empty()) : v1::MODEL_STATE_ON_DISK);
  }
  if (std::exchange(load.is_ready, is_ready) == is_ready) return;
  // It goes behind the models that it made room for.
  load.waiting_since = absl::Now();
  context_.listener.OnReadinessChanged(model);
  if (!is_ready) return;
  // Later, since those that wait go on to call Advance.
  context_.loop.Post([this, id = model.id] {
    while (IsReady(id) && until_ready_.ReleaseOne(id, absl::OkStatus())) continue;
  });
}

v1::ModelState ModelLoader::StateOf(ModelId model, bool is_cached) const {
  if (!is_cached) return v1::MODEL_STATE_LOADING;
  const auto has_it = [&](const auto& group) { return group->HasOnDevice(model); };
  return std::ranges::any_of(context_.groups, has_it) ? v1::MODEL_STATE_ON_DEVICE
                                                      : v1::MODEL_STATE_CACHED;
}

}  // namespace tessera::server
