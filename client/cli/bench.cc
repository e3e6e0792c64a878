#include <algorithm>
#include <vector>

#include <absl/strings/str_format.h>

#include "client/cli/commands.h"
#include "client/cli/load.h"
#include "client/cli/models.h"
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

// What one model made.
Json WorkOf(const Turns& turns, v1::Task task) {
  if (task == v1::TASK_TEXT) {
    return {{"prompt_tokens", turns.prompt_tokens}, {"completion_tokens", turns.completion_tokens}};
  }
  const v1::Settings& settings = turns.settings;
  Json made = {{"width", settings.width()},
               {"height", settings.height()},
               {"steps", settings.steps()},
               {"guidance", settings.guidance()}};
  if (settings.references() > 0) made["references"] = settings.references();
  if (task == v1::TASK_VIDEO) made["frames"] = settings.frames();
  return made;
}

// Of all the models together.
Json Throughput(const Measurements& measured, v1::Task task) {
  const auto per_second = [&](auto total) {
    return static_cast<double>(total) / measured.wall_seconds;
  };
  if (task == v1::TASK_TEXT) {
    int64_t tokens = 0;
    for (const Turns& turns : measured.turns) tokens += turns.completion_tokens;
    return {{"completion_tokens", tokens},
            {"tokens_per_second", per_second(tokens)},
            {"flops_per_second", per_second(measured.flops)}};
  }
  if (task == v1::TASK_VIDEO) {
    return {{"clips_per_second", per_second(measured.images)},
            {"frames_per_second", per_second(measured.frames)}};
  }
  return {{"images_per_second", per_second(measured.images)}};
}

// Outside "models", the name, the dtype and the settings are the first model's.
Json Report(const Measurements& measured, const BenchOptions& options,
            const std::vector<v1::ModelInfo>& models, const v1::ClusterInfo& cluster) {
  const v1::Task task = models[0].task();
  Json report = {{"model", models[0].name()},
                 {"layout", cluster.layout()},
                 {"elastic", cluster.elastic()},
                 {"dtype", cluster.dtype()},
                 {"quantize", cluster.quantize()},
                 {"kernels", cluster.kernels()},
                 {"approximations", measured.turns[0].settings.approximations()},
                 {"requests", options.requests},
                 {"clients", options.rate ? Json() : Json(options.clients)},
                 {"rate", options.rate ? Json(*options.rate) : Json()},
                 {"refused", measured.refused}};
  report.update(WorkOf(measured.turns[0], task));
  report.update(Throughput(measured, task));
  for (size_t i = 0; i < models.size(); ++i) {
    const Turns& turns = measured.turns[i];
    Json own = {{"name", models[i].name()},
                {"dtype", models[i].dtype()},
                {"requests", turns.seconds.size()}};
    if (!turns.seconds.empty()) {
      own.update(WorkOf(turns, task));
      own["approximations"] = turns.settings.approximations();
      own["end_to_end_milliseconds"] = Percentiles(turns.seconds);
    }
    report["models"].push_back(own);
  }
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

void PrintEachModel(const Json& models) {
  for (const Json& model : models) {
    absl::PrintF("%s: %d requests", ShownName(model["name"].get<std::string>()),
                 model["requests"].get<int>());
    if (model["requests"] > 0) {
      const Json& times = model["end_to_end_milliseconds"];
      absl::PrintF("; %s; p50 %.2f ms, p95 %.2f ms", DescribeWork(model),
                   times["p50"].get<double>(), times["p95"].get<double>());
    }
    absl::PrintF("\n");
  }
}

void PrintTable(const Json& report) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto number = [](const Json& value) { return value.get<double>(); };
  const Json& models = report["models"];
  const bool is_mix = models.size() > 1;
  absl::PrintF(
      "%s, %s, %s: %s%g requests, %s\n\n",
      is_mix ? absl::StrFormat("%d models", models.size()) : ShownName(text(report["model"])),
      DescribeLayout(text(report["layout"]), report["elastic"].get<bool>()),
      DescribePrecision(text(report["dtype"]), text(report["quantize"])),
      is_mix ? "" : DescribeWork(report) + "; ", number(report["requests"]),
      report["rate"].is_null() ? absl::StrFormat("%g at a time", number(report["clients"]))
                               : absl::StrFormat("%g a second", number(report["rate"])));
  absl::PrintF("%-14s %10s %10s %10s\n", "milliseconds", "p50", "p95", "p99");
  for (const auto& [part, times] : report["milliseconds"].items()) {
    absl::PrintF("%-14s %10.2f %10.2f %10.2f\n", part, number(times["p50"]), number(times["p95"]),
                 number(times["p99"]));
  }
  absl::PrintF("\n%s\n", DescribeThroughput(report));
  if (is_mix) PrintEachModel(models);
  if (report["refused"] > 0)
    absl::PrintF("%g requests were refused as overload\n", number(report["refused"]));
  for (const Json& worker : report["workers"]) {
    absl::PrintF("rank %g on %s: peak memory %.0f MB, of which weights %.0f MB\n",
                 number(worker["rank"]), text(worker["device"]), number(worker["peak_bytes"]) / 1e6,
                 number(worker["weight_bytes"]) / 1e6);
  }
}

// Those of `requests`, if they can share a load.
absl::StatusOr<std::vector<v1::ModelInfo>> AskForBenchModels(const Client& client,
                                                             const BenchRequests& requests) {
  std::vector<v1::ModelInfo> models;
  const std::vector<std::string> the_default(1);
  for (const std::string& name : requests.models.empty() ? the_default : requests.models) {
    const absl::StatusOr<v1::ModelInfo> model = client.GetModelInfoByName(name, SayRetry);
    if (!model.ok()) return model.status();
    models.push_back(*model);
    if (model->task() == models[0].task()) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("--model: %s is for %s, and %s for %s; run a bench for each, side by side",
                        ShownName(models[0].name()), TaskName(models[0].task()),
                        ShownName(model->name()), TaskName(model->task())));
  }
  const bool text = models[0].task() == v1::TASK_TEXT;
  if (const std::string& flag = text ? requests.image_flag : requests.text_flag; !flag.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat("%s does not apply: %s makes %s", flag,
                                                      ShownName(models[0].name()),
                                                      text ? "text" : "no text"));
  }
  return models;
}

}  // namespace

absl::Status Bench(const Client::Options& connection, const BenchRequests& requests,
                   const BenchOptions& options) {
  AllowManyConnections();
  const Client client(connection);
  const auto models = AskForBenchModels(client, requests);
  if (!models.ok()) return models.status();
  const bool text = models->front().task() == v1::TASK_TEXT;
  std::vector<AnyRequest> mix(models->size(),
                              text ? AnyRequest(requests.text) : AnyRequest(requests.images));
  for (size_t i = 0; i < requests.models.size(); ++i) {
    std::visit([&](auto& request) { request.set_model(requests.models[i]); }, mix[i]);
  }
  const int warmups = options.warmup * std::max(options.clients, static_cast<int>(mix.size()));
  const auto warmup = RunClosedLoop(connection, mix, warmups, options.clients);
  if (!warmup.ok()) return warmup.status();
  const auto measured = options.rate
                            ? RunOpenLoop(connection, mix, options.requests, *options.rate)
                            : RunClosedLoop(connection, mix, options.requests, options.clients);
  if (!measured.ok()) return measured.status();
  absl::StatusOr<v1::ClusterInfo> cluster = client.GetClusterInfo();
  if (!cluster.ok()) return cluster.status();
  // The cluster's is the default model's.
  if (!requests.models.empty()) cluster->set_dtype(models->front().dtype());

  const Json report = Report(*measured, options, *models, *cluster);
  if (options.json) {
    PrintJson(report);
  } else {
    PrintTable(report);
    std::cout << ApproximationsLine(measured->turns[0].settings);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
