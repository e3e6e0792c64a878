#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "client/cli/commands.h"

namespace tessera::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Measurements {
  std::map<std::string, std::vector<double>> seconds;
  v1::Settings settings;
  int images = 0;
  double wall_seconds = 0;
};

absl::StatusOr<Measurements> Measure(const Client& client, const v1::GenerateRequest& request,
                                     int requests, int clients) {
  std::mutex mutex;
  Measurements measured;
  absl::Status status;
  const auto on_progress = [&](const v1::Progress& progress) {
    const std::lock_guard lock(mutex);
    if (progress.step_seconds() > 0) measured.seconds["step"].push_back(progress.step_seconds());
  };
  const auto on_image = [&](const v1::Image& image, const std::string& /*file*/) {
    const std::lock_guard lock(mutex);
    const v1::Timings& timings = image.timings();
    measured.seconds["queue"].push_back(timings.queue_seconds());
    measured.seconds["text_encode"].push_back(timings.text_encode_seconds());
    measured.seconds["decode"].push_back(timings.decode_seconds());
    measured.seconds["image_encode"].push_back(timings.image_encode_seconds());
    ++measured.images;
    return absl::OkStatus();
  };
  std::atomic<int> left = requests;
  const auto run_client = [&] {
    while (left-- > 0) {
      const Clock::time_point sent = Clock::now();
      const absl::StatusOr<v1::Summary> summary = client.Generate(request, {on_progress, on_image});
      const double latency = SecondsSince(sent);
      const std::lock_guard lock(mutex);
      status.Update(summary.status());
      if (!status.ok()) return;
      measured.seconds["end_to_end"].push_back(latency);
      measured.settings = summary->settings();
    }
  };

  const Clock::time_point start = Clock::now();
  {
    std::vector<std::jthread> threads(clients);
    for (std::jthread& thread : threads) thread = std::jthread(run_client);
  }
  measured.wall_seconds = SecondsSince(start);
  if (!status.ok()) return status;
  return measured;
}

// Nearest-rank percentiles, in milliseconds.
Json Percentiles(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  Json percentiles;
  for (const size_t percent : {50, 95, 99}) {
    percentiles[absl::StrFormat("p%d", percent)] =
        1e3 * seconds.at((seconds.size() * percent + 99) / 100 - 1);
  }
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
                 {"clients", options.clients},
                 {"images_per_second", measured.images / measured.wall_seconds}};
  for (const char* part :
       {"end_to_end", "step", "queue", "text_encode", "decode", "image_encode"}) {
    report["milliseconds"][part] = Percentiles(measured.seconds.at(part));
  }
  for (const v1::WorkerInfo& worker : cluster.workers()) {
    report["workers"].push_back({{"rank", worker.rank()},
                                 {"device", worker.device()},
                                 {"peak_bytes", worker.memory().peak_bytes()},
                                 {"weight_bytes", worker.memory().weight_bytes()}});
  }
  return report;
}

void PrintTable(const Json& report) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto number = [](const Json& value) { return value.get<double>(); };
  const std::string layout = text(report["layout"]);
  absl::PrintF("%s, %s, %s: %gx%g, %g steps, guidance %g; %g requests, %g at a time\n\n",
               text(report["model"]), layout.empty() ? "one worker" : layout, text(report["dtype"]),
               number(report["width"]), number(report["height"]), number(report["steps"]),
               number(report["guidance"]), number(report["requests"]), number(report["clients"]));
  absl::PrintF("%-14s %10s %10s %10s\n", "milliseconds", "p50", "p95", "p99");
  for (const auto& [part, times] : report["milliseconds"].items()) {
    absl::PrintF("%-14s %10.2f %10.2f %10.2f\n", part, number(times["p50"]), number(times["p95"]),
                 number(times["p99"]));
  }
  absl::PrintF("\n%.3f pictures a second\n", number(report["images_per_second"]));
  for (const Json& worker : report["workers"]) {
    absl::PrintF("rank %g on %s: peak memory %.0f MB, of which weights %.0f MB\n",
                 number(worker["rank"]), text(worker["device"]), number(worker["peak_bytes"]) / 1e6,
                 number(worker["weight_bytes"]) / 1e6);
  }
}

}  // namespace

absl::Status Bench(const Client& client, const v1::GenerateRequest& request,
                   const BenchOptions& options) {
  const absl::StatusOr<v1::ModelInfo> model = client.GetModelInfo();
  if (!model.ok()) return model.status();
  const auto warmup = Measure(client, request, options.warmup * options.clients, options.clients);
  if (!warmup.ok()) return warmup.status();
  const auto measured = Measure(client, request, options.requests, options.clients);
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
