#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "client/cli/commands.h"
#include "client/cli/name_lists.h"
#include "client/cli/printing.h"
#include "common/base/choices.h"
#include "common/base/text.h"

namespace tessera::cli {
namespace {

using Row = std::vector<std::string>;

std::string TaskName(const v1::ModelInfo& model) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Task_Name(model.task()), "TASK_"));
}

Json PlaceOf(const v1::WorkerInfo& worker) {
  const v1::Place& place = worker.place();
  return {{"replica", worker.replica()},  {"cfg", place.cfg()},
          {"pipeline", place.pipeline()}, {"patch", place.patch()},
          {"sequence", place.sequence()}, {"tensor", place.tensor()}};
}

// `model` is null while it loads, and `adapters` if they could not be had.
void PrintStatusJson(const v1::ModelInfo* model, const v1::ClusterInfo& cluster,
                     const v1::AdapterList* adapters) {
  Json report = {{"version", cluster.version()},      {"model", nullptr},
                 {"layout", cluster.layout()},        {"dtype", cluster.dtype()},
                 {"quantize", cluster.quantize()},    {"kernels", cluster.kernels()},
                 {"queued", cluster.queued_images()}, {"running", cluster.running_images()},
                 {"left_out", Json::array()},         {"workers", Json::array()}};
  if (model != nullptr) {
    report["model"] = {{"name", model->name()},
                       {"pipeline", model->pipeline()},
                       {"task", TaskName(*model)},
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
                                 {"allocated_bytes", memory.allocated_bytes()},
                                 {"reserved_bytes", memory.reserved_bytes()},
                                 {"peak_bytes", memory.peak_bytes()},
                                 {"weight_bytes", memory.weight_bytes()}});
  }
  PrintJson(report);
}

Row WorkerRow(const v1::WorkerInfo& worker, const std::string& layout) {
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

void PrintColumns(const std::vector<Row>& rows) {
  std::vector<int> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      absl::PrintF("%*s%s", widths[i], row[i], i + 1 < row.size() ? "  " : "\n");
    }
  }
}

void PrintStatusTable(const v1::ModelInfo* model, const v1::ClusterInfo& cluster) {
  absl::PrintF("server  Tessera %s\n", cluster.version());
  if (model == nullptr) {
    absl::PrintF("model   not loaded yet\n");
  } else {
    absl::PrintF("model   %s: %s, %s, %.1f M parameters%s\n", OneLine(model->name()),
                 TaskName(*model), model->pipeline(),
                 static_cast<double>(model->denoiser_parameters()) / 1e6,
                 model->random_weights() ? ", random weights" : "");
    if (model->has_refiner()) absl::PrintF("        with a refiner, for --refiner-start\n");
    if (model->reference_side() > 0) absl::PrintF("        with an IP-Adapter, for --reference\n");
  }
  absl::PrintF("layout  %s, %s\n", cluster.layout().empty() ? "one worker" : cluster.layout(),
               cluster.dtype().empty() ? "dtype not yet chosen"
                                       : DescribePrecision(cluster.dtype(), cluster.quantize()));
  absl::PrintF("queue   %d waiting, %d running\n", cluster.queued_images(),
               cluster.running_images());
  absl::PrintF("kernels %s\n", cluster.kernels());
  for (const v1::LeftOutForm& form : cluster.left_out()) {
    absl::PrintF("        replica %d leaves out %s: %s\n", form.replica(), OneLine(form.form()),
                 OneLine(form.reason()));
  }
  absl::PrintF("\n");
  std::vector<Row> rows = {{"rank", "place", "device", "pid", "ready", "load", "weights",
                            "allocated", "reserved", "peak"}};
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    rows.push_back(WorkerRow(worker, cluster.layout()));
  }
  PrintColumns(rows);
}

void PrintNames(const v1::ModelInfo& model, const v1::AdapterList* adapters, bool all) {
  const auto listed = [](const auto& names) { return Row(names.begin(), names.end()); };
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

absl::Status ShowStatus(const Client::Options& connection, bool json, bool all) {
  const absl::StatusOr<v1::ClusterInfo> cluster = Client(connection).GetClusterInfo(SayRetry);
  if (!cluster.ok()) return cluster.status();
  // A server that is still loading has workers to show, and is not waited for.
  Client::Options once = connection;
  once.retry_for = absl::ZeroDuration();
  const absl::StatusOr<v1::ModelInfo> model = Client(once).GetModelInfo();
  if (!model.ok() && !absl::IsUnavailable(model.status())) return model.status();
  absl::StatusOr<v1::AdapterList> adapters = v1::AdapterList();
  if (!model.ok()) {
    adapters = model.status();
  } else if (model->takes_loras() || model->takes_embeddings()) {
    adapters = Client(once).ListAdapters();
    if (!adapters.ok()) std::cerr << "no list of LoRAs: " << Explain(adapters.status()) << '\n';
  }
  const v1::ModelInfo* loaded = model.ok() ? &*model : nullptr;
  const v1::AdapterList* listed = adapters.ok() ? &*adapters : nullptr;
  if (json) {
    PrintStatusJson(loaded, *cluster, listed);
  } else {
    PrintStatusTable(loaded, *cluster);
    if (loaded != nullptr) PrintNames(*loaded, listed, all);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
