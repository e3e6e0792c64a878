#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "client/cli/commands.h"
#include "client/cli/models.h"
#include "client/cli/name_lists.h"
#include "client/cli/printing.h"
#include "common/base/choices.h"
#include "common/base/text.h"

namespace tessera::cli {
namespace {

Json PlaceOf(const v1::WorkerInfo& worker) {
  const v1::Place& place = worker.place();
  return {{"replica", worker.replica()},  {"cfg", place.cfg()},
          {"pipeline", place.pipeline()}, {"patch", place.patch()},
          {"sequence", place.sequence()}, {"tensor", place.tensor()}};
}

// `model` is null while it loads, and `adapters` if they could not be had.
void PrintStatusJson(const v1::ModelInfo* model, const v1::ClusterInfo& cluster,
                     const std::vector<v1::ModelStatus>& models, const v1::AdapterList* adapters) {
  Json report = {{"version", cluster.version()},      {"model", nullptr},
                 {"models", ModelsJson(models)},      {"layout", cluster.layout()},
                 {"elastic", cluster.elastic()},      {"dtype", cluster.dtype()},
                 {"quantize", cluster.quantize()},    {"kernels", cluster.kernels()},
                 {"queued", cluster.queued_images()}, {"running", cluster.running_images()},
                 {"left_out", Json::array()},         {"workers", Json::array()}};
  if (model != nullptr) {
    report["model"] = {{"name", model->name()},
                       {"pipeline", model->pipeline()},
                       {"task", TaskName(model->task())},
                       {"parameters", model->denoiser_parameters()},
                       {"random_weights", model->random_weights()},
                       {"has_refiner", model->has_refiner()},
                       {"has_ip_adapter", model->reference_side() > 0},
                       {"schedulers", model->schedulers()},
                       {"controlnets", model->controlnets()}};
  }
  report["loras"] = adapters != nullptr ? Json(adapters->loras()) : Json();
  report["embeddings"] = adapters != nullptr ? Json(adapters->embeddings()) : Json();
  for (const v1::LeftOutForm& form : cluster.left_out()) {
    report["left_out"].push_back(
        {{"replica", form.replica()}, {"form", form.form()}, {"reason", form.reason()}});
  }
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    const v1::Memory& memory = worker.memory();
    report["workers"].push_back({{"rank", worker.rank()},
                                 {"place", PlaceOf(worker)},
                                 {"host", worker.host()},
                                 {"device", worker.device()},
                                 {"pid", worker.pid()},
                                 {"ready", worker.ready()},
                                 {"load", worker.load()},
                                 {"model", worker.model().empty() ? Json() : Json(worker.model())},
                                 {"team", worker.team_ranks()},
                                 {"allocated_bytes", memory.allocated_bytes()},
                                 {"reserved_bytes", memory.reserved_bytes()},
                                 {"peak_bytes", memory.peak_bytes()},
                                 {"weight_bytes", memory.weight_bytes()}});
  }
  PrintJson(report);
}

// "2", "0-3" or "0,2"; "-" while it is idle.
std::string DescribeTeam(const v1::WorkerInfo& worker) {
  const auto& ranks = worker.team_ranks();
  if (ranks.empty()) return "-";
  const auto [first, last] = std::ranges::minmax(ranks);
  const bool is_run = ranks.size() > 1 && last - first + 1 == ranks.size();
  return is_run ? absl::StrCat(first, "-", last) : absl::StrJoin(ranks, ",");
}

TableRow WorkerRow(const v1::WorkerInfo& worker, const std::string& layout) {
  const auto megabytes = [](int64_t bytes) {
    return absl::StrFormat("%.0f MB", static_cast<double>(bytes) / 1e6);
  };
  std::vector<std::string> axes;
  const Json place = PlaceOf(worker);
  for (const auto& [axis, position] : place.items()) {
    if (absl::StrContains(layout, axis)) axes.push_back(axis + " " + position.dump());
  }
  const v1::Memory& memory = worker.memory();
  return {absl::StrCat(worker.rank()),
          axes.empty() ? "-" : absl::StrJoin(axes, ", "),
          OneLine(worker.host().empty() ? worker.device() : worker.host() + " " + worker.device()),
          worker.pid() == 0 ? "-" : absl::StrCat(worker.pid()),
          worker.ready() ? "yes" : "no",
          absl::StrFormat("%.0f%%", 100 * worker.load()),
          megabytes(memory.weight_bytes()),
          megabytes(memory.allocated_bytes()),
          megabytes(memory.reserved_bytes()),
          megabytes(memory.peak_bytes())};
}

void PrintWorkers(const v1::ClusterInfo& cluster, bool has_several_models) {
  const bool work_varies = has_several_models || cluster.elastic();
  std::vector<TableRow> rows = {{"rank", "place", "device", "pid", "ready", "load", "weights",
                                 "allocated", "reserved", "peak"}};
  if (work_varies) rows[0].insert(rows[0].end(), {"team", "model"});
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    TableRow& row = rows.emplace_back(WorkerRow(worker, cluster.layout()));
    if (!work_varies) continue;
    row.push_back(DescribeTeam(worker));
    row.push_back(worker.model().empty() ? "-" : ShownName(worker.model()));
  }
  std::cout << '\n' << Tabulate(rows, Alignment::kRight);
}

// A folder may hold hundreds, of which few are in use.
void PrintModels(const std::vector<v1::ModelStatus>& models, bool all) {
  std::vector<v1::ModelStatus> in_use;
  std::vector<std::string> on_disk;
  for (const v1::ModelStatus& model : models) {
    if (in_use.empty() || model.state() != v1::MODEL_STATE_ON_DISK) {
      in_use.push_back(model);
    } else {
      on_disk.push_back(model.name());
    }
  }
  std::cout << '\n' << ModelsTable(in_use);
  if (!on_disk.empty()) std::cout << NameList("models on disk", on_disk, all);
}

void PrintOverview(const v1::ModelInfo* model, const v1::ClusterInfo& cluster) {
  absl::PrintF("server  Tessera %s\n", cluster.version());
  if (model == nullptr) {
    absl::PrintF("model   not loaded yet\n");
  } else {
    absl::PrintF("model   %s: %s, %s, %.1f M parameters%s\n", ShownName(model->name()),
                 TaskName(model->task()), ShownName(model->pipeline()),
                 static_cast<double>(model->denoiser_parameters()) / 1e6,
                 model->random_weights() ? ", random weights" : "");
    if (model->has_refiner()) absl::PrintF("        with a refiner, for --refiner-start\n");
    if (model->reference_side() > 0) absl::PrintF("        with an IP-Adapter, for --reference\n");
  }
  absl::PrintF("layout  %s, %s\n", DescribeLayout(cluster.layout(), cluster.elastic()),
               cluster.dtype().empty() ? "dtype not yet chosen"
                                       : DescribePrecision(cluster.dtype(), cluster.quantize()));
  absl::PrintF("queue   %d waiting, %d running\n", cluster.queued_images(),
               cluster.running_images());
  absl::PrintF("kernels %s\n", cluster.kernels());
  for (const v1::LeftOutForm& form : cluster.left_out()) {
    absl::PrintF("        replica %d leaves out %s: %s\n", form.replica(), OneLine(form.form()),
                 OneLine(form.reason()));
  }
}

void PrintNames(const v1::ModelInfo& model, const v1::AdapterList* adapters, bool all) {
  const auto listed = [](const auto& names) {
    return std::vector<std::string>(names.begin(), names.end());
  };
  std::string text;
  if (!model.schedulers().empty()) text += SamplerList(listed(model.schedulers()), all);
  if (!model.controlnets().empty()) {
    text += NameList("ControlNets", listed(model.controlnets()), all);
  }
  if (adapters != nullptr && model.takes_loras()) {
    text += NameList("LoRAs", listed(adapters->loras()), all);
  }
  if (adapters != nullptr && model.takes_embeddings()) {
    text += NameList("embeddings", listed(adapters->embeddings()), all);
  }
  if (!text.empty()) absl::PrintF("\n%s", text);
}

}  // namespace

absl::Status ShowStatus(const Client::Options& connection, const std::string& model_name, bool json,
                        bool all) {
  absl::StatusOr<v1::ClusterInfo> cluster = Client(connection).GetClusterInfo(SayRetry);
  if (!cluster.ok()) return cluster.status();
  // A server that is still loading has workers to show, and is not waited for.
  Client::Options once = connection;
  once.retry_for = absl::ZeroDuration();
  const absl::StatusOr<v1::ModelInfo> model = Client(once).GetModelInfoByName(model_name);
  if (!model.ok() && !absl::IsUnavailable(model.status())) return model.status();
  // The cluster's is the default model's.
  if (model.ok() && !model_name.empty()) cluster->set_dtype(model->dtype());
  absl::StatusOr<v1::AdapterList> adapters = v1::AdapterList();
  if (!model.ok()) {
    adapters = model.status();
  } else if (model->takes_loras() || model->takes_embeddings()) {
    adapters = Client(once).ListAdapters();
    if (!adapters.ok()) std::cerr << "no list of LoRAs: " << Explain(adapters.status()) << '\n';
  }
  // The cluster's own list lacks only those that are just on disk.
  const absl::StatusOr<v1::ModelList> list = Client(once).ListModels();
  const auto& known = list.ok() ? list->models() : cluster->models();
  const std::vector<v1::ModelStatus> models(known.begin(), known.end());
  const v1::ModelInfo* loaded = model.ok() ? &*model : nullptr;
  const v1::AdapterList* listed = adapters.ok() ? &*adapters : nullptr;
  if (json) {
    PrintStatusJson(loaded, *cluster, models, listed);
  } else {
    PrintOverview(loaded, *cluster);
    PrintWorkers(*cluster, models.size() > 1);
    if (models.size() > 1) PrintModels(models, all);
    if (loaded != nullptr) PrintNames(*loaded, listed, all);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
