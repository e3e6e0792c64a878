#include "server/metrics/metrics.h"

#include <map>
#include <vector>

#include <prometheus/text_serializer.h>

#include "common/base/log_relay.h"

namespace tessera::server {
namespace {

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;

// From a small model's step on a GPU to a large request on a CPU.
const Histogram::BucketBoundaries kSeconds = {0.001, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05,
                                              0.075, 0.1,    0.25,  0.5,  0.75,  1,    1.5,  2.5,
                                              5,     10,     20,    30,   60,    120,  300,  600};
const Histogram::BucketBoundaries kBatchSizes = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64};

constexpr const char* kFailed = "failed";
const std::map<absl::StatusCode, const char*> kOutcomes = {
    {absl::StatusCode::kOk, "ok"},
    {absl::StatusCode::kInvalidArgument, "invalid"},
    {absl::StatusCode::kNotFound, "invalid"},
    {absl::StatusCode::kAborted, "invalid"},  // A LoRA's file changed under the request.
    {absl::StatusCode::kCancelled, "cancelled"},
    // These two are of a request that did not arrive whole.
    {absl::StatusCode::kDeadlineExceeded, "cancelled"},
    {absl::StatusCode::kOutOfRange, "cancelled"},
    {absl::StatusCode::kResourceExhausted, "exhausted"},
    {absl::StatusCode::kUnavailable, "unavailable"},
    {absl::StatusCode::kUnauthenticated, "unauthenticated"},
    {absl::StatusCode::kInternal, kFailed}};
const std::map<v1::ModelState, const char*> kModelStateLabels = {
    {v1::MODEL_STATE_LOADING, "loading"},
    {v1::MODEL_STATE_CACHED, "cached"},
    {v1::MODEL_STATE_ON_DEVICE, "on_device"},
    {v1::MODEL_STATE_FAILED, kFailed}};

template <typename Kind>
prometheus::Family<Kind>& Define(prometheus::Registry& registry, const char* name,
                                 const char* help) {
  return prometheus::detail::Builder<Kind>().Name(name).Help(help).Register(registry);
}

}  // namespace

Metrics::Metrics()
    : requests_(Define<Counter>(registry_, "tessera_requests_total",
                                "Generate and Complete calls that have ended, by outcome.")),
      request_seconds_(Define<Histogram>(registry_, "tessera_request_duration_seconds",
                                         "From a successful request's arrival to its summary.")),
      queue_seconds_(Define<Histogram>(registry_, "tessera_queue_duration_seconds",
                                       "How long an image waited for workers.")),
      step_seconds_(Define<Histogram>(registry_, "tessera_step_duration_seconds",
                                      "One turn of a team: a step of its micro-batches.")
                        .Add({}, kSeconds)),
      stage_seconds_(Define<Histogram>(registry_, "tessera_stage_duration_seconds",
                                       "An image's time in each stage of its making.")),
      rank_step_seconds_(Define<Histogram>(registry_, "tessera_worker_step_duration_seconds",
                                           "A step on one rank, its waits for others included.")),
      batch_size_(
          Define<Histogram>(registry_, "tessera_batch_size_images", "Images in each micro-batch.")),
      queued_(
          Define<Gauge>(registry_, "tessera_queued_images", "Images waiting for workers.").Add({})),
      running_(Define<Gauge>(registry_, "tessera_running_images", "Images being made.").Add({})),
      groups_(
          Define<Gauge>(registry_, "tessera_groups", "Groups of workers, by whether they serve.")),
      restarts_(Define<Counter>(registry_, "tessera_group_restarts_total",
                                "Times that a group of workers failed and was started again.")
                    .Add({})),
      left_out_(Define<Gauge>(registry_, "tessera_kernel_left_out",
                              "1 for a fused form that failed its check and is not used.")),
      tokens_(Define<Counter>(registry_, "tessera_generated_tokens_total",
                              "Tokens of text sent to clients.")),
      allocated_bytes_(
          Define<Gauge>(registry_, "tessera_worker_allocated_bytes", "Device memory in use.")),
      reserved_bytes_(Define<Gauge>(registry_, "tessera_worker_reserved_bytes",
                                    "Device memory held, in use or cached.")),
      peak_bytes_(Define<Gauge>(registry_, "tessera_worker_peak_bytes",
                                "The most device memory that was held.")),
      weight_bytes_(Define<Gauge>(registry_, "tessera_worker_weight_bytes",
                                  "Device memory that holds models' weights.")),
      comm_bytes_(Define<Counter>(registry_, "tessera_comm_bytes_total",
                                  "Bytes that a rank has sent to others.")),
      comm_calls_(Define<Counter>(registry_, "tessera_comm_calls_total",
                                  "Collectives in which a rank has sent to others.")),
      idle_seconds_(
          Define<Counter>(registry_, "tessera_worker_idle_seconds_total",
                          "The time within steps that a rank did not spend on its stage.")),
      key_requests_(Define<Counter>(registry_, "tessera_key_requests_total",
                                    "Calls that have ended, by API key and outcome.")),
      key_queued_(Define<Gauge>(registry_, "tessera_key_queued_images",
                                "Images waiting for workers, by API key.")),
      model_loads_(Define<Counter>(registry_, "tessera_model_loads_total",
                                   "A replica's tries to load a model beside the default one.")),
      model_load_seconds_(Define<Histogram>(registry_, "tessera_model_load_seconds",
                                            "Reading a model into a replica's host memory.")),
      model_swaps_(Define<Counter>(registry_, "tessera_model_swaps_total",
                                   "Times that a team brought a model to its devices.")),
      model_swap_seconds_(Define<Histogram>(registry_, "tessera_model_swap_seconds",
                                            "Bringing a model from host memory to the devices.")),
      model_state_(Define<Gauge>(registry_, "tessera_model_state",
                                 "1 for the nearest to running that a model is on any worker.")),
      model_cache_bytes_(
          Define<Gauge>(registry_, "tessera_model_cache_bytes",
                        "Host memory that each worker of a replica keeps models in.")),
      team_steps_(Define<Counter>(registry_, "tessera_team_steps_total",
                                  "Steps, by the number of ranks that shared them.")),
      job_moves_(Define<Counter>(registry_, "tessera_job_moves_total",
                                 "Running jobs that went to another team of ranks.")) {
  for (const char* direction : {"widen", "narrow", "across"})
    job_moves_.Add({{"direction", direction}});
}

std::string Metrics::Render() const {
  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  prometheus::ClientMetric dropped;
  dropped.counter.value = static_cast<double>(DroppedLogLines());
  families.push_back({"tessera_log_lines_dropped_total",
                      "Log lines that the server dropped because nobody was reading them.",
                      prometheus::MetricType::Counter,
                      {dropped}});
  return prometheus::TextSerializer().Serialize(families);
}

Gauge& Metrics::AddKey(const std::string& key) {
  const prometheus::Labels labels = {{"key", key}};
  if (!key_queued_.Has(labels)) {
    for (const auto& [code, outcome] : kOutcomes)
      key_requests_.Add({{"key", key}, {"outcome", outcome}});
  }
  return key_queued_.Add(labels);
}

std::unique_lock<std::mutex> Metrics::Lock(const std::string& model) {
  std::unique_lock lock(model_mutex_);
  if (model_series_.Has(model)) return lock;
  for (const auto& [code, outcome] : kOutcomes)
    model_series_.Of(requests_, model, {{"outcome", outcome}});
  if (model.empty()) return lock;
  for (auto* times :
       {&request_seconds_, &queue_seconds_, &model_load_seconds_, &model_swap_seconds_})
    model_series_.Of(*times, model, {}, kSeconds);
  model_series_.Of(batch_size_, model, {}, kBatchSizes);
  for (auto* count : {&tokens_, &model_swaps_}) model_series_.Of(*count, model, {});
  for (const char* result : {"ok", kFailed})
    model_series_.Of(model_loads_, model, {{"result", result}});
  for (const auto& [state, label] : kModelStateLabels)
    model_series_.Of(model_state_, model, {{"state", label}});
  return lock;
}

void Metrics::AddModel(const std::string& model) { const auto lock = Lock(model); }

void Metrics::RecordRequest(const std::string& model, const absl::Status& outcome,
                            absl::Duration duration, const std::string& key) {
  const auto known = kOutcomes.find(outcome.code());
  const char* name = known == kOutcomes.end() ? kFailed : known->second;
  const auto lock = Lock(model);
  model_series_.Of(requests_, model, {{"outcome", name}}).Increment();
  if (!key.empty()) {
    AddKey(key);
    key_requests_.Add({{"key", key}, {"outcome", name}}).Increment();
  }
  if (!outcome.ok()) return;
  model_series_.Of(request_seconds_, model, {}, kSeconds).Observe(absl::ToDoubleSeconds(duration));
}

void Metrics::RecordAdmission(const std::string& model, absl::Duration waited) {
  const auto lock = Lock(model);
  model_series_.Of(queue_seconds_, model, {}, kSeconds).Observe(absl::ToDoubleSeconds(waited));
}

void Metrics::RecordImage(const std::string& model, const v1::Timings& timings) {
  const auto lock = Lock(model);
  const auto observe = [&](const char* stage, double seconds) {
    // A text has only its steps.
    if (seconds > 0)
      model_series_.Of(stage_seconds_, model, {{"stage", stage}}, kSeconds).Observe(seconds);
  };
  observe("text_encode", timings.text_encode_seconds());
  observe("denoise", timings.denoise_seconds());
  observe("decode", timings.decode_seconds());
  observe("image_encode", timings.image_encode_seconds());
}

void Metrics::RecordToken(const std::string& model) {
  const auto lock = Lock(model);
  model_series_.Of(tokens_, model, {}).Increment();
}

void Metrics::RecordPlan(const std::string& model, int ranks, const worker::v1::PlanDone& report) {
  const auto lock = Lock(model);
  if (report.swap_seconds() > 0) {
    model_series_.Of(model_swaps_, model, {}).Increment();
    model_series_.Of(model_swap_seconds_, model, {}, kSeconds).Observe(report.swap_seconds());
  }
  if (report.batch_sizes().empty()) return;
  step_seconds_.Observe(report.step_seconds());
  model_series_.Of(team_steps_, model, {{"ranks", std::to_string(ranks)}}).Increment();
  Histogram& sizes = model_series_.Of(batch_size_, model, {}, kBatchSizes);
  for (const int size : report.batch_sizes()) sizes.Observe(size);
}

void Metrics::RecordMove(int from_ranks, int to_ranks) {
  const char* direction = to_ranks > from_ranks ? "widen" : "narrow";
  job_moves_.Add({{"direction", to_ranks == from_ranks ? "across" : direction}}).Increment();
}

void Metrics::RecordModelLoad(const std::string& model, absl::Duration time) {
  const auto lock = Lock(model);
  model_series_.Of(model_loads_, model, {{"result", "ok"}}).Increment();
  model_series_.Of(model_load_seconds_, model, {}, kSeconds).Observe(absl::ToDoubleSeconds(time));
}

void Metrics::RecordFailedModelLoad(const std::string& model) {
  const auto lock = Lock(model);
  model_series_.Of(model_loads_, model, {{"result", kFailed}}).Increment();
}

void Metrics::SetModelState(const std::string& model, v1::ModelState state) {
  const auto lock = Lock(model);
  for (const auto& [each, label] : kModelStateLabels)
    model_series_.Of(model_state_, model, {{"state", label}}).Set(each == state ? 1 : 0);
}

void Metrics::SetModelCacheBytes(int replica, int64_t bytes) {
  model_cache_bytes_.Add({{"replica", std::to_string(replica)}}).Set(static_cast<double>(bytes));
}

void Metrics::RecordRankStep(int rank, int pipeline_stage, const worker::v1::PlanDone& report) {
  if (report.batch_sizes().empty()) return;
  const prometheus::Labels labels = {{"rank", std::to_string(rank)},
                                     {"pipeline_stage", std::to_string(pipeline_stage)}};
  rank_step_seconds_.Add(labels, kSeconds).Observe(report.step_seconds());
  idle_seconds_.Add(labels).Increment(report.step_seconds() - report.busy_seconds());
}

void Metrics::RecordUsage(int rank, const worker::v1::Usage& usage) {
  const std::string label = std::to_string(rank);
  const auto set = [&](prometheus::Family<Gauge>& family, int64_t bytes) {
    family.Add({{"rank", label}}).Set(static_cast<double>(bytes));
  };
  set(allocated_bytes_, usage.memory().allocated_bytes());
  set(reserved_bytes_, usage.memory().reserved_bytes());
  set(peak_bytes_, usage.memory().peak_bytes());
  set(weight_bytes_, usage.memory().weight_bytes());
  for (const worker::v1::Traffic& traffic : usage.traffic()) {
    const prometheus::Labels labels = {{"rank", label},
                                       {"mode", traffic.mode()},
                                       {"collective", traffic.collective()},
                                       {"layer", traffic.layer()}};
    comm_bytes_.Add(labels).Increment(static_cast<double>(traffic.bytes()));
    comm_calls_.Add(labels).Increment(static_cast<double>(traffic.calls()));
  }
}

void Metrics::RecordRestart() { restarts_.Increment(); }

void Metrics::SetLeftOut(int replica, const std::string& form, bool is_left_out) {
  left_out_.Add({{"replica", std::to_string(replica)}, {"form", form}}).Set(is_left_out ? 1 : 0);
}

void Metrics::SetGroups(int up, int down) {
  groups_.Add({{"state", "up"}}).Set(up);
  groups_.Add({{"state", "down"}}).Set(down);
}

void Metrics::SetLoad(int queued, int running) {
  queued_.Set(queued);
  running_.Set(running);
}

void Metrics::SetQueued(const std::string& key, int queued) {
  if (!key.empty()) AddKey(key).Set(queued);
}

}  // namespace tessera::server
