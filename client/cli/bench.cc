#include <algorithm>
#include <vector>

#include <absl/strings/str_format.h>

#include "client/cli/commands.h"
#include "client/cli/load.h"
#include "client/cli/printing.h"
#include "common/base/choices.h"
#include "common/base/installation.h"

namespace tessera::cli {
namespace {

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

// What was made, and how fast.
Json Throughput(const Measurements& measured, v1::Task task) {
  const auto per_second = [&](auto total) {
    return static_cast<double>(total) / measured.wall_seconds;
  };
  if (task == v1::TASK_TEXT) {
    return {{"prompt_tokens", measured.prompt_tokens},
            {"completion_tokens", measured.completion_tokens},
            {"tokens_per_second", per_second(measured.completion_tokens)},
            {"flops_per_second", per_second(measured.flops)}};
  }
  const v1::Settings& settings = measured.settings;
  Json made = {{"width", settings.width()},
               {"height", settings.height()},
               {"steps", settings.steps()},
               {"guidance", settings.guidance()}};
  if (settings.references() > 0) made["references"] = settings.references();
  if (task == v1::TASK_VIDEO) {
    made["frames"] = settings.frames();
    made["clips_per_second"] = per_second(measured.images);
    made["frames_per_second"] = per_second(measured.images) * settings.frames();
  } else {
    made["images_per_second"] = per_second(measured.images);
  }
  return made;
}

Json Report(const Measurements& measured, const BenchOptions& options, const v1::ModelInfo& model,
            const v1::ClusterInfo& cluster) {
  Json report = {{"model", model.name()},
                 {"layout", cluster.layout()},
                 {"dtype", cluster.dtype()},
                 {"quantize", cluster.quantize()},
                 {"kernels", cluster.kernels()},
                 {"approximations", measured.settings.approximations()},
                 {"requests", options.requests},
                 {"clients", options.rate ? Json() : Json(options.clients)},
                 {"rate", options.rate ? Json(*options.rate) : Json()},
                 {"refused", measured.refused}};
  report.update(Throughput(measured, model.task()));
  for (const char* part : {"end_to_end", "first_token", "next_token", "step", "queue",
                           "text_encode", "decode", "image_encode", "health"}) {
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

std::string DescribeWork(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  if (report.contains("prompt_tokens")) {
    return absl::StrFormat("a prompt of %.0f tokens, %.0f tokens made", number("prompt_tokens"),
                           number("completion_tokens"));
  }
  return absl::StrFormat(
      "%gx%g%s, %g steps, guidance %g", number("width"), number("height"),
      report.contains("frames") ? absl::StrFormat(", %g frames", number("frames")) : "",
      number("steps"), number("guidance"));
}

std::string DescribeThroughput(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  if (report.contains("tokens_per_second")) {
    return absl::StrFormat("%.1f tokens a second, %.3f GFLOP/s", number("tokens_per_second"),
                           number("flops_per_second") / 1e9);
  }
  if (report.contains("clips_per_second")) {
    return absl::StrFormat("%.3f videos a second, %.1f frames a second", number("clips_per_second"),
                           number("frames_per_second"));
  }
  return absl::StrFormat("%.3f images a second", number("images_per_second"));
}

void PrintTable(const Json& report) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto number = [](const Json& value) { return value.get<double>(); };
  const std::string layout = text(report["layout"]);
  absl::PrintF("%s, %s, %s: %s; %g requests, %s\n\n", text(report["model"]),
               layout.empty() ? "one worker" : layout,
               DescribePrecision(text(report["dtype"]), text(report["quantize"])),
               DescribeWork(report), number(report["requests"]),
               report["rate"].is_null() ? absl::StrFormat("%g at a time", number(report["clients"]))
                                        : absl::StrFormat("%g a second", number(report["rate"])));
  absl::PrintF("%-14s %10s %10s %10s\n", "milliseconds", "p50", "p95", "p99");
  for (const auto& [part, times] : report["milliseconds"].items()) {
    absl::PrintF("%-14s %10.2f %10.2f %10.2f\n", part, number(times["p50"]), number(times["p95"]),
                 number(times["p99"]));
  }
  absl::PrintF("\n%s\n", DescribeThroughput(report));
  if (report["refused"] > 0)
    absl::PrintF("%g requests were refused as overload\n", number(report["refused"]));
  for (const Json& worker : report["workers"]) {
    absl::PrintF("rank %g on %s: peak memory %.0f MB, of which weights %.0f MB\n",
                 number(worker["rank"]), text(worker["device"]), number(worker["peak_bytes"]) / 1e6,
                 number(worker["weight_bytes"]) / 1e6);
  }
}

}  // namespace

absl::Status Bench(const Client::Options& connection, const BenchRequests& requests,
                   const BenchOptions& options) {
  AllowManyConnections();
  const Client client(connection);
  const absl::StatusOr<v1::ModelInfo> model = client.GetModelInfo(SayRetry);
  if (!model.ok()) return model.status();
  const bool text = model->task() == v1::TASK_TEXT;
  if (const std::string& flag = text ? requests.image_flag : requests.text_flag; !flag.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat("%s does not apply: %s makes %s", flag,
                                                      model->name(), text ? "text" : "no text"));
  }
  const AnyRequest request = text ? AnyRequest(requests.text) : AnyRequest(requests.images);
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
    PrintJson(report);
  } else {
    PrintTable(report);
    std::cout << ApproximationsLine(measured->settings);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
