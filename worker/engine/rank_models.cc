#include "worker/engine/rank_models.h"

#include <malloc.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "worker/engine/host_memory.h"
#include "worker/engine/inspection.h"
#include "worker/engine/loading_heap.h"
#include "worker/engine/model_choices.h"
#include "worker/engine/opened_model.h"

namespace tessera::engine {
namespace {

// A team keeps the LoRAs of so many models on the device.
constexpr size_t kModelsWithAdapters = 2;

// Stages on one host's CPUs have equal shares of its memory, but unequal weights.
int64_t LentByOtherStages(const Setup& setup, RankTeams& teams) {
  if (!teams.device().id().is_cpu() || setup.max_memory_bytes > 0 || setup.workers_on_host > 0 ||
      setup.has_no_peers) {
    return 0;
  }
  const int64_t own = teams.device().memory().allocated_bytes;
  return own - teams.SumOverStages(own) / setup.layout.mesh.pipeline;
}

// A transfer has a deadline, and one host may read far more slowly than another. Joining a
// communicator has none, but ranks that join ahead join nothing after they have read.
void AwaitOtherLoaders(const Setup& setup) {
  const int ranks = setup.layout.mesh.group_size();
  if (setup.has_no_peers || ranks == 1) return;
  const auto key = [](int member) { return absl::StrCat("loaded/", member); };
  setup.rendezvous.store->Set(key(setup.rank % ranks), "");
  for (int member = 0; member < ranks; ++member) setup.rendezvous.store->Get(key(member));
}

}  // namespace

RankModels::RankModels(const Setup& setup, const tasks::ModelSpec& model, RankTeams& teams,
                       const LoadedModel::Options& options)
    : setup_(setup), teams_(teams), options_(options) {
  const Setup own = WithModelsDtype(setup, model);
  const LoadedModel& loaded = *(
      models_[0] = setup.files.has_several_models() ? LoadFirst(own, model) : LoadOnly(own, model));
  description_.stage_shape = loaded.stage_shape();
  weight_bytes_ = loaded.weight_bytes();
}

std::shared_ptr<LoadedModel> RankModels::LoadOnly(const Setup& setup,
                                                  const tasks::ModelSpec& model) {
  std::optional<LoadingHeap> heap(std::in_place);
  auto loaded = std::make_shared<LoadedModel>(setup, model, teams_, options_);
  heap.reset();
  description_ = Describe(setup, model, /*host_bytes=*/0);
  if (setup.layout.elastic) AwaitOtherLoaders(setup);
  // The ranks of a stage must tile alike, so all plan for the least room among them. A first
  // transfer takes its buffers, and waits until all have loaded.
  if (model.decoder) teams_.LeastOf(0);
  teams_.device().FinishLoading(LentByOtherStages(setup, teams_));
  if (model.decoder) loaded->SetRoom(teams_.LeastOf(teams_.device().free_bytes()));
  return loaded;
}

std::shared_ptr<LoadedModel> RankModels::LoadFirst(const Setup& setup,
                                                   const tasks::ModelSpec& model) {
  Device& device = teams_.device();
  teams_.LeastOf(0);  // A first transfer takes its buffers.
  device.FinishLoading();
  room_bytes_ = teams_.LeastOf(device.free_bytes());
  budget_bytes_ = setup.weight_memory_bytes > 0 ? setup.weight_memory_bytes : room_bytes_ / 2;
  if (budget_bytes_ >= room_bytes_) {
    throw std::invalid_argument(absl::StrFormat(
        "--weight-memory %g: must be less than the %.3g GB that a device has free, so that "
        "requests have room",
        static_cast<double>(budget_bytes_) / 1e9, static_cast<double>(room_bytes_) / 1e9));
  }
  // Random weights are all alike, and a swap between them is to cost what a real one does.
  store_.emplace(device.OpenWeightMemory(), /*compares=*/!setup.files.random_weights);

  const ModelFit fit = Fit(setup, model);
  std::shared_ptr<LoadedModel> loaded = Shelve(setup, model, fit);
  description_ = Describe(setup, model, WeightStore::HostBytesOf(loaded->placement()));
  AwaitOtherLoaders(setup);
  // Its cuts may have been measured since it was fitted.
  loaded->SetRoom(RoomBeside(-teams_.LeastOf(-loaded->weight_bytes())));
  device.FinishLoading();
  Bring(*loaded);
  return loaded;
}

ModelFit RankModels::Fit(Setup setup, const tasks::ModelSpec& model) const {
  CheckLayout(model, setup.layout);
  if (setup.layout.elastic)
    setup.layout = teams_.LayoutOf(teams_.all().back(), model.backbone().network.blocks.end > 0);
  ModelFit fit =
      FitModel(setup, model, teams_.device().id(), options_.has_fused_kernels, room_bytes_);
  if (fit.shape) fit.shape->room_bytes = RoomBeside(fit.sizes.device_bytes);
  return fit;
}

int64_t RankModels::RoomBeside(int64_t weight_bytes) const {
  return std::max<int64_t>(1, room_bytes_ - std::max(weight_bytes, budget_bytes_));
}

std::shared_ptr<LoadedModel> RankModels::Shelve(const Setup& setup, const tasks::ModelSpec& model,
                                                const ModelFit& fit) {
  const LoadedModel::Shelving shelving = {fit, *store_, architectures_};
  LoadedModel::Options options = options_;
  options.shelving = &shelving;
  auto loaded = std::make_shared<LoadedModel>(setup, model, teams_, options);
  loaded->SetRoom(RoomBeside(fit.sizes.device_bytes));
  return loaded;
}

ModelDescription RankModels::Describe(const Setup& setup, const tasks::ModelSpec& model,
                                      int64_t host_bytes) const {
  const int workers = setup.workers_on_host > 0 ? setup.workers_on_host : setup.layout.mesh.size();
  ModelDescription description = {.info = model.info,
                                  .dtype = setup.dtype,
                                  .host_bytes = host_bytes,
                                  .host_room_bytes = HostMemoryBytes() / 2 / workers};
  if (teams_.member() == 0 && (store_ || setup.layout.elastic))
    description.step_times = StepTimesOf(setup, model);
  return description;
}

ModelDescription RankModels::Open(const std::string& name) const {
  ModelDescription description;
  store_.value().memory().Aside([&] {
    const OpenedModel model(setup_, name);
    const ModelFit fit = Fit(model.setup(), model.spec());
    description = Describe(model.setup(), model.spec(), fit.sizes.host_bytes);
    description.stage_shape = fit.shape;
  });
  return description;
}

ModelDescription RankModels::Read(ModelId id, const std::string& name) {
  ModelDescription description;
  std::shared_ptr<LoadedModel> loaded;
  store_.value().memory().Aside([&] {
    const OpenedModel model(setup_, name);
    const ModelFit fit = Fit(model.setup(), model.spec());
    description = Describe(model.setup(), model.spec(), fit.sizes.host_bytes);
    loaded = Shelve(model.setup(), model.spec(), fit);
    description.stage_shape = loaded->stage_shape();
    description.files = LoadedFilesOf(model.log());
    for (const std::string& misfit : model.misfits()) {
      if (setup_.rank == 0) Log(OneLine(absl::StrCat("model ", name, " goes without ", misfit)));
    }
  });
  malloc_trim(0);
  const std::lock_guard lock(mutex_);
  if (!models_.try_emplace(id, std::move(loaded)).second)
    throw std::logic_error(absl::StrCat("model number ", id, " is taken"));
  return description;
}

std::shared_ptr<LoadedModel> RankModels::Find(ModelId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = models_.find(id);
  return found != models_.end() ? found->second : nullptr;
}

std::shared_ptr<LoadedModel> RankModels::Drop(ModelId id) {
  std::shared_ptr<LoadedModel> dropped = id != 0 ? Find(id) : nullptr;
  if (!dropped) return nullptr;
  std::vector<const WeightStore::Placement*> placements;
  {
    const std::lock_guard lock(mutex_);
    models_.erase(id);
    placements.reserve(models_.size());
    for (const auto& [other, model] : models_) placements.push_back(&model->placement());
  }
  store_->memory().Finish();
  dropped->Retire();
  store_->KeepOnly(placements);
  teams_.device().SetWeights(store_->device_bytes(), teams_.device().free_bytes());
  NoteResidents();
  return dropped;
}

std::optional<RankModels::Issued> RankModels::Issue(const Plan& plan) {
  const std::shared_ptr<LoadedModel> model = Find(plan.model);
  if (!model) throw std::logic_error(absl::StrCat("a plan names the unread model ", plan.model));
  teams_.BeginPlan(plan);
  MarkerPtr swap_start;
  MarkerPtr swap_end;
  if (store_ && teams_.Has(plan.team) && !plan.only_removes()) {
    ForgetOldAdapters(plan);
    const bool swaps = !WeightStore::IsOnDevice(model->placement());
    if (swaps) swap_start = teams_.device().Mark();
    // A model that outgrows the budget takes of the room that other models' graphs were made in.
    if (swaps && model->weight_bytes() > std::max(budget_bytes_, store_->device_bytes()))
      teams_.ForgetGraphs();
    if (std::exchange(latest_, plan.model) != plan.model || swaps) {
      Bring(*model);
      NoteResidents();
    }
    if (swaps) swap_end = teams_.device().Mark();
  }
  std::optional<StepLoop::Issued> issued = model->runner().Issue(plan);
  if (!issued) return std::nullopt;
  issued->report.usage.traffic = teams_.TakeTraffic();
  return Issued{*std::move(issued), swap_start, swap_end};
}

void RankModels::Bring(const LoadedModel& model) {
  store_->Bring(model.placement(), budget_bytes_);
  teams_.device().SetWeights(store_->device_bytes(), model.room_bytes());
}

// By the team's plans alone, so that all its ranks have the same adapters, and so the same graphs.
void RankModels::ForgetOldAdapters(const Plan& plan) {
  std::list<ModelId>& recent = recent_[plan.team];
  if (!recent.empty() && recent.front() == plan.model) return;
  recent.remove(plan.model);
  recent.push_front(plan.model);
  if (recent.size() <= kModelsWithAdapters) return;
  if (const auto old = Find(recent.back()); old && old->loras() != nullptr)
    old->loras()->Forget(plan.team);
  recent.pop_back();
}

void RankModels::NoteResidents() {
  const std::lock_guard lock(mutex_);
  weight_bytes_ = store_->device_bytes();
  residents_.clear();
  for (const auto& [id, model] : models_) {
    if (WeightStore::IsOnDevice(model->placement())) residents_.push_back(id);
  }
}

Usage RankModels::usage() const {
  Usage usage = {.memory = teams_.device().memory()};
  const std::lock_guard lock(mutex_);
  usage.weight_bytes = weight_bytes_;
  usage.resident_models = residents_;
  if (!store_) return usage;
  // No allocator knows of the store's memory, though a process's resident set has it.
  Memory& memory = usage.memory;
  memory.allocated_bytes += weight_bytes_;
  if (teams_.device().id().is_cpu()) return usage;
  memory.reserved_bytes += weight_bytes_;
  memory.peak_bytes += weight_bytes_;
  return usage;
}

}  // namespace tessera::engine
