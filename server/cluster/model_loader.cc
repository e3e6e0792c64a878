#include "server/cluster/model_loader.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/launch/worker_environment.h"

namespace tessera::server {
namespace {

// Before the same files are tried again.
constexpr absl::Duration kPauseAfterDamage = absl::Seconds(5);
constexpr absl::Duration kPauseAfterFaults = absl::Minutes(10);
constexpr absl::Duration kPauseBesideHolder = absl::Minutes(1);

// A worker that is killed or cut off says less of the model that it was loading than one that
// crashes. It says something, since the kernel kills a process when the host's memory runs out.
constexpr int kOutsideFaultWeight = 1;
constexpr int kOwnFaultWeight = 2;
constexpr int kFaultWeightToFail = 3 * kOwnFaultWeight;

// A model that has been read stays so many times as long, so that two cannot keep each other out.
constexpr int kTurnPerRead = 4;
constexpr absl::Duration kShortestTurn = absl::Seconds(1);

}  // namespace

ModelLoader::ModelLoader(const Context& context)
    : context_(context), replicas_(context.options.layout.mesh.replica) {
  for (int group = 0; group < std::ssize(replicas_); ++group) CountBytes(group);
}

ModelLoader::Load& ModelLoader::LoadOf(const ModelPtr& model) {
  return loads_.try_emplace(model->id, Load{.model = model}).first->second;
}

void ModelLoader::WhenOpen(const ModelPtr& model, const void* client, Done done) {
  if (!stopped_.ok()) return done(stopped_);
  if (model->info || !model->failure.ok()) return done(model->failure);
  // Each stream may wait, and some callers have no stream or do not say when they have gone.
  if (std::ssize(until_open_) >= int64_t{2} * context_.options.limits.streams) {
    return done(OverloadedError("too many calls wait for models to be opened; try again later",
                                absl::Seconds(1)));
  }
  LoadOf(model);
  until_open_.Add(model->id, client, std::move(done));
}

void ModelLoader::WhenReady(const ModelPtr& model, const void* client, Done done) {
  if (!stopped_.ok()) return done(stopped_);
  const bool is_next = IsReady(model->id) && !until_ready_.HasAny(model->id);
  if (is_next || !model->failure.ok()) return done(model->failure);
  until_ready_.Add(model->id, client, std::move(done));
}

void ModelLoader::Cancel(const void* client) {
  until_open_.Cancel(client);
  until_ready_.Cancel(client);
}

void ModelLoader::Stop(const absl::Status& status) {
  stopped_ = status;
  until_open_.ReleaseAll(status);
  until_ready_.ReleaseAll(status);
}

void ModelLoader::AddDemand(const ModelPtr& model, Demand change) {
  if (model->id == kDefaultModel) return;
  Load& load = LoadOf(model);
  model->last_used = absl::Now();
  if (load.demand.jobs == 0) load.waiting_since = model->last_used;
  load.demand.requests += change.requests;
  load.demand.jobs += change.jobs;
  if (change.jobs < 0) ++load.uses;
}

void ModelLoader::ReadAhead(const ModelPtr& model) {
  if (model->id != kDefaultModel && model->failure.ok()) LoadOf(model).reads_ahead = true;
}

void ModelLoader::OnAdmission(ModelId model) {
  if (model != kDefaultModel) ++loads_.at(model).uses;
}

bool ModelLoader::IsReady(ModelId model) const {
  const auto load = loads_.find(model);
  return load == loads_.end() ? model == kDefaultModel : load->second.is_ready;
}

bool ModelLoader::IsReadyIn(int group, ModelId model) const {
  if (!context_.groups[group]->serving()) return false;
  const auto load = loads_.find(model);
  if (load == loads_.end()) return model == kDefaultModel;
  const auto copy = load->second.copies.find(group);
  return copy != load->second.copies.end() && copy->second.is_ready;
}

int ModelLoader::RequestsOf(ModelId model) const {
  const auto load = loads_.find(model);
  return load == loads_.end() ? 0 : load->second.demand.requests;
}

int ModelLoader::OrdersFor(const Load& load, wire::ModelOrder::Kind kind) const {
  return static_cast<int>(std::ranges::count_if(replicas_, [&](const Replica& replica) {
    const auto order = replica.orders.find(kind);
    return order != replica.orders.end() && order->second.model == load.model->id;
  }));
}

int ModelLoader::HoldersOf(const Load& load) const {
  return static_cast<int>(load.copies.size()) + OrdersFor(load, wire::ModelOrder::READ);
}

void ModelLoader::Send(int group, Load& load, wire::ModelOrder::Kind kind) {
  wire::CoordinatorMessage message;
  wire::ModelOrder& order = *message.mutable_model_order();
  order.set_kind(kind);
  order.set_model(load.model->id);
  order.set_name(load.model->name);
  context_.groups[group]->Tell(message);
  if (kind != wire::ModelOrder::DROP) replicas_[group].orders[kind] = {order.model(), absl::Now()};
}

void ModelLoader::Drop(int group, Load& load) {
  Send(group, load, wire::ModelOrder::DROP);
  context_.groups[group]->ForgetModel(load.model->id);
  context_.scheduler.SetModelReady(group, load.model->id, false);
  load.copies.erase(group);
  load.reads_ahead = false;
  CountBytes(group);
}

void ModelLoader::CountBytes(int group) {
  int64_t bytes = replicas_[group].default_bytes;
  for (const auto& [id, load] : loads_) {
    if (load.copies.contains(group)) bytes += load.model->host_bytes;
  }
  context_.metrics.SetModelCacheBytes(group, bytes);
}

void ModelLoader::OnGroupUp(int group, const std::vector<wire::Ready>& ranks) {
  const ClusterOptions& options = context_.options;
  Replica& replica = replicas_[group] = {
      .up = true, .trial_end = absl::Now() + options.timeouts.patience(), .takes_default = true};
  int64_t room = std::numeric_limits<int64_t>::max();
  for (const wire::Ready& rank : ranks) {
    replica.default_bytes = std::max(replica.default_bytes, rank.host_bytes());
    room = std::min(room, rank.host_room_bytes());
  }
  if (options.model_cache_bytes > 0) room = options.model_cache_bytes;
  replica.capacity = room - replica.default_bytes;
  CountBytes(group);
}

void ModelLoader::OnGroupDown(int group, const WorkerGroup::Failure& failure, bool is_explained) {
  const Replica fallen = std::exchange(replicas_[group], {});
  for (auto& [id, load] : loads_) load.copies.erase(group);
  CountBytes(group);
  if (is_explained) return;
  const absl::Duration timeout = context_.options.timeouts.start;
  const auto is_overdue = [&](const auto& order) { return order.second.waited >= timeout; };
  const bool has_overdue = std::ranges::any_of(fallen.orders, is_overdue);
  for (const auto& order : fallen.orders) {
    if (has_overdue && !is_overdue(order)) continue;
    Load& load = loads_.at(order.second.model);
    LoadFaults& faults = load.model->faults;
    const bool is_own = failure.has_crashed || failure.fault != Fault::kUnexplained;
    // As early as the jobs that ran beside it, against which the next faults would count.
    faults.is_suspect = ++faults.count > 1 || failure.fault != Fault::kUnexplained;
    faults.latest = absl::Now();
    faults.weight += is_own ? kOwnFaultWeight : kOutsideFaultWeight;
    if (!has_overdue && faults.weight < kFaultWeightToFail) continue;
    context_.groups[group]->ResetBackoff();
    OnFailed(group, load,
             absl::StrCat(has_overdue ? "" : "the workers kept going down while they loaded it: ",
                          failure.cause.message()),
             kPauseAfterFaults);
  }
}

// A thread that hangs in a read can only be ended with its process.
void ModelLoader::Beat() {
  const Timeouts& timeouts = context_.options.timeouts;
  for (int group = 0; group < std::ssize(replicas_); ++group) {
    bool is_overdue = false;
    for (auto& [kind, order] : replicas_[group].orders) {
      order.waited += timeouts.silence / kBeatsPerTimeout;
      is_overdue = is_overdue || order.waited >= timeouts.start;
    }
    if (!is_overdue) continue;
    context_.groups[group]->End(
        absl::InternalError("loading a model took longer than --start-timeout, " +
                            absl::FormatDuration(timeouts.start)));
  }
}

void ModelLoader::OnReport(int group, int member, const wire::ModelReport& report) {
  auto& orders = replicas_[group].orders;
  const auto open = orders.find(report.order().kind());
  if (open == orders.end() || open->second.model != report.order().model()) return;
  open->second.reports[member] = report;
  if (std::ssize(open->second.reports) < context_.options.layout.mesh.group_size()) return;
  const bool is_read = open->first == wire::ModelOrder::READ;
  const Order order = std::move(orders.extract(open).mapped());
  Load& load = loads_.at(order.model);

  std::vector<wire::Ready> ranks;
  std::string error;
  for (const auto& [rank, own] : order.reports) {
    ranks.push_back(own.ready());
    if (own.has_error() && error.empty()) error = own.error();
  }
  if (error.empty() && is_read) error = CheckRead(group, load, ranks);
  if (error.empty())
    return is_read ? OnRead(group, load, ranks, absl::Now() - order.sent)
                   : OnOpened(group, load, ranks);
  if (is_read) Drop(group, load);
  OnFailed(group, load, error, kPauseAfterDamage);
}

void ModelLoader::OnOpened(int group, Load& load, const std::vector<wire::Ready>& ranks) {
  const ModelPtr model = load.model;
  model->Learn(group, ranks, context_.options);
  // One that has failed for its faults must be read before it is trusted again.
  if (model->faults.weight < kFaultWeightToFail) model->faults = {};
  context_.scheduler.AddModel(model->id, model->step_times, model->info->task() == v1::TASK_TEXT);
  until_open_.ReleaseAll(model->id, absl::OkStatus());
}

// Ranks look a name up when they read it, and so may find other files than the server did.
std::string ModelLoader::CheckRead(int group, Load& load, const std::vector<wire::Ready>& ranks) {
  ServedModel& model = *load.model;
  std::map<int, ServedFiles::Files> by_rank;
  for (int member = 0; member < std::ssize(ranks); ++member)
    by_rank[group * context_.options.layout.mesh.group_size() + member] = ranks[member].files();
  ServedFiles read;
  if (const auto refusal = read.Admit(by_rank)) {
    return absl::StrCat("its files differ between the workers' hosts, or are being replaced: ",
                        refusal->change);
  }
  const bool is_alike =
      ranks[0].model().SerializeAsString() == model.workers_info.SerializeAsString();
  if (is_alike && !model.files.Admit(by_rank)) return "";
  if (HoldersOf(load) > 0) return "its files are not those that another replica has read";

  context_.registry.Retire(model);
  const char* const replaced =
      "its files were replaced while this request was open; send the request again";
  if (!is_alike) return replaced;
  // The others are as valid for the new files as for the old.
  context_.listener.OnModelLost(model, model.ErrorOf(replaced), /*only_started=*/true);
  model.files = read;
  return "";
}

void ModelLoader::OnRead(int group, Load& load, const std::vector<wire::Ready>& ranks,
                         absl::Duration time) {
  ServedModel& model = *load.model;
  model.Learn(group, ranks, context_.options);
  model.faults = {};
  load.copies[group] = {absl::Now() + std::max(kTurnPerRead * time, kShortestTurn), load.uses};
  CountBytes(group);
  context_.listener.OnModelRead(model.id);
  context_.metrics.RecordModelLoad(model.name, time);
  Log("model loaded", {{"model", model.name},
                       {"replica", absl::StrCat(group)},
                       {"seconds", absl::StrFormat("%.3f", absl::ToDoubleSeconds(time))}});
}

void ModelLoader::OnFailed(int group, Load& load, const std::string& cause, absl::Duration pause) {
  const ModelPtr model = load.model;
  context_.metrics.RecordFailedModelLoad(model->name);
  Warn("model failed to load",
       {{"model", model->name}, {"replica", absl::StrCat(group)}, {"error", cause}});
  load.reads_ahead = false;
  if (HoldersOf(load) > 0) {
    load.refused_until[group] = absl::Now() + std::max(pause, kPauseBesideHolder);
    return;
  }
  model->failure = model->ErrorOf(cause);
  model->retry_time = absl::Now() + pause;
  context_.registry.SetState(*model, v1::MODEL_STATE_FAILED);
  context_.listener.OnModelLost(*model, model->failure, /*only_started=*/false);
  until_open_.ReleaseAll(model->id, model->failure);
  until_ready_.ReleaseAll(model->id, model->failure);
}

}  // namespace tessera::server
