#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "server/metrics/model_series.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// Every series that the server exports; docs/reference.md lists them. Thread-safe.
class Metrics {
 public:
  Metrics();

  // In Prometheus's text format.
  std::string Render() const;

  // Starts a model's series, since a rate misses the event that one appears with. A `model` is a
  // name that the server has found, and never just one that a client sent.
  void AddModel(const std::string& model);

  // A `key` is the name of an API key, and empty for a caller without one. The model is empty for a
  // request that was refused before that was known.
  void RecordRequest(const std::string& model, const absl::Status& outcome, absl::Duration duration,
                     const std::string& key);
  void RecordAdmission(const std::string& model, absl::Duration waited);
  void RecordImage(const std::string& model, const v1::Timings& timings);
  void RecordToken(const std::string& model);
  // A team's plan, as its first rank reports it, with the longest swap.
  void RecordPlan(const std::string& model, int ranks, const worker::v1::PlanDone& report);
  // Between teams of these sizes.
  void RecordMove(int from_ranks, int to_ranks);
  void RecordModelLoad(const std::string& model, absl::Duration time);
  void RecordFailedModelLoad(const std::string& model);
  void SetModelState(const std::string& model, v1::ModelState state);
  void SetModelCacheBytes(int replica, int64_t bytes);
  void RecordRankStep(int rank, int pipeline_stage, const worker::v1::PlanDone& report);
  void RecordUsage(int rank, const worker::v1::Usage& usage);
  void RecordRestart();
  void SetLeftOut(int replica, const std::string& form, bool is_left_out);
  void SetGroups(int up, int down);
  void SetLoad(int queued, int running);
  void SetQueued(const std::string& key, int queued);

 private:
  // Starts all of a key's series, since a rate misses the event that one appears with.
  prometheus::Gauge& AddKey(const std::string& key);

  // Holds `model_series_` for the caller, with the model's series started.
  std::unique_lock<std::mutex> Lock(const std::string& model);

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Histogram>& request_seconds_;
  prometheus::Family<prometheus::Histogram>& queue_seconds_;
  prometheus::Histogram& step_seconds_;
  prometheus::Family<prometheus::Histogram>& stage_seconds_;
  prometheus::Family<prometheus::Histogram>& rank_step_seconds_;
  prometheus::Family<prometheus::Histogram>& batch_size_;
  prometheus::Gauge& queued_;
  prometheus::Gauge& running_;
  prometheus::Family<prometheus::Gauge>& groups_;
  prometheus::Counter& restarts_;
  prometheus::Family<prometheus::Gauge>& left_out_;
  prometheus::Family<prometheus::Counter>& tokens_;
  prometheus::Family<prometheus::Gauge>& allocated_bytes_;
  prometheus::Family<prometheus::Gauge>& reserved_bytes_;
  prometheus::Family<prometheus::Gauge>& peak_bytes_;
  prometheus::Family<prometheus::Gauge>& weight_bytes_;
  prometheus::Family<prometheus::Counter>& comm_bytes_;
  prometheus::Family<prometheus::Counter>& comm_calls_;
  prometheus::Family<prometheus::Counter>& idle_seconds_;
  prometheus::Family<prometheus::Counter>& key_requests_;
  prometheus::Family<prometheus::Gauge>& key_queued_;
  prometheus::Family<prometheus::Counter>& model_loads_;
  prometheus::Family<prometheus::Histogram>& model_load_seconds_;
  prometheus::Family<prometheus::Counter>& model_swaps_;
  prometheus::Family<prometheus::Histogram>& model_swap_seconds_;
  prometheus::Family<prometheus::Gauge>& model_state_;
  prometheus::Family<prometheus::Gauge>& model_cache_bytes_;
  prometheus::Family<prometheus::Counter>& team_steps_;
  prometheus::Family<prometheus::Counter>& job_moves_;
  std::mutex model_mutex_;
  ModelSeries model_series_;
};

}  // namespace tessera::server
