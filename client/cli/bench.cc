#include <algorithm>
#include <iostream>
#include <vector>

#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "client/cli/commands.h"
#include "client/cli/load.h"
#include "common/installation.h"

namespace tessera::cli {
namespace {

using Json = nlohmann::ordered_json;

// Nearest-rank percentiles, in milliseconds.
Json Percentiles(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  Json percentiles;
  for (const size_t percent : {50, 95, 99}) {
    percentiles[absl::StrFormat("p%d", percent)] =
        1e3 * seconds.at((seconds.size() * percent + 99) / 100 - 1);
  }
  percentiles["max"] = 1e3 * seconds.back();
  return percentiles;
}

Json Report(const Measurements& measured, const BenchOptions& options, const v1::ModelInfo& model,
            const v1::ClusterInfo& cluster) {
  const v1::Settings& settings = measured.settings;
  Json report = {{"model", model.name()},
                 {"layout", cluster.layout()},
                 {"dtype", cluster.dtype()},
                 {"width", settings.width()},
                 {"height", settings.height()},
                 {"steps", settings.steps()},
                 {"guidance", settings.guidance()},
                 {"requests", options.requests},
                 {"clients", options.rate ? Json() : Json(options.clients)},
                 {"rate", options.rate ? Json(*options.rate) : Json()},
                 {"refused", measured.refused},
                 {"images_per_second", measured.images / measured.wall_seconds}};
  for (const char* part :
       {"end_to_end", "step", "queue", "text_encode", "decode", "image_encode", "health"}) {
    if (measured.seconds.contains(part))
      report["milliseconds"][part] = Percentiles(measured.seconds.at(part));
  }
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    report["workers"].push_back({{"rank", worker.rank()},
                                 {"device", worker.device()},
                                 {"reserved_bytes", worker.memory().reserved_bytes()},
                                 {"peak_bytes", worker.memory().peak_bytes()},
                                 {"weight_bytes", worker.memory().weight_bytes()}});
  }
  return report;
}

void PrintTable(const Json& report) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto number = [](const Json& value) { return value.get<double>(); };
  const std::string layout = text(report["layout"]);
  absl::PrintF("%s, %s, %s: %gx%g, %g steps, guidance %g; %g requests, %s\n\n",
               text(report["model"]), layout.empty() ? "one worker" : layout, text(report["dtype"]),
               number(report["width"]), number(report["height"]), number(report["steps"]),
               number(report["guidance"]), number(report["requests"]),
               report["rate"].is_null() ? absl::StrFormat("%g at a time", number(report["clients"]))
                                        : absl::StrFormat("%g a second", number(report["rate"])));
  absl::PrintF("%-14s %10s %10s %10s\n", "milliseconds", "p50", "p95", "p99");
  for (const auto& [part, times] : report["milliseconds"].items()) {
    absl::PrintF("%-14s %10.2f %10.2f %10.2f\n", part, number(times["p50"]), number(times["p95"]),
                 number(times["p99"]));
  }
  absl::PrintF("\n%.3f pictures a second\n", number(report["images_per_second"]));
  if (report["refused"] > 0)
    absl::PrintF("%g requests were refused as overload\n", number(report["refused"]));
  for (const Json& worker : report["workers"]) {
    absl::PrintF("rank %g on %s: peak memory %.0f MB, of which weights %.0f MB\n",
                 number(worker["rank"]), text(worker["device"]), number(worker["peak_bytes"]) / 1e6,
                 number(worker["weight_bytes"]) / 1e6);
  }
}

}  // namespace

absl::Status Bench(const Client::Options& connection, const v1::GenerateRequest& request,
                   const BenchOptions& options) {
  AllowManyConnections();
  const Client client(connection);
  const absl::StatusOr<v1::ModelInfo> model = client.GetModelInfo();
  if (!model.ok()) return model.status();
  const auto warmup =
      RunClosedLoop(connection, request, options.warmup * options.clients, options.clients);
  if (!warmup.ok()) return warmup.status();
  const auto measured = options.rate
                            ? RunOpenLoop(connection, request, options.requests, *options.rate)
                            : RunClosedLoop(connection, request, options.requests, options.clients);
  if (!measured.ok()) return measured.status();
  const absl::StatusOr<v1::ClusterInfo> cluster = client.GetClusterInfo();
  if (!cluster.ok()) return cluster.status();

  const Json report = Report(*measured, options, *model, *cluster);
  if (options.json) {
    std::cout << report.dump(2) << '\n';
  } else {
    PrintTable(report);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
