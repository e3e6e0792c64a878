#pragma once

#include <string>

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// Every series that the server exports; docs/reference.md lists them. Thread-safe.
class Metrics {
 public:
  Metrics();

  // In Prometheus's text format.
  std::string Render() const;

  // A `key` is the name of an API key, and empty for a caller without one.
  void RecordRequest(const absl::Status& outcome, absl::Duration duration,
                     const std::string& key = "");
  void RecordAdmission(absl::Duration waited);
  void RecordImage(const v1::Timings& timings);
  void RecordToken();
  // A group's plan, as its first rank reports it.
  void RecordPlan(const worker::v1::PlanDone& report);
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

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Histogram& request_seconds_;
  prometheus::Histogram& queue_seconds_;
  prometheus::Histogram& step_seconds_;
  prometheus::Family<prometheus::Histogram>& stage_seconds_;
  prometheus::Family<prometheus::Histogram>& rank_step_seconds_;
  prometheus::Histogram& batch_size_;
  prometheus::Gauge& queued_;
  prometheus::Gauge& running_;
  prometheus::Family<prometheus::Gauge>& groups_;
  prometheus::Counter& restarts_;
  prometheus::Family<prometheus::Gauge>& left_out_;
  prometheus::Counter& tokens_;
  prometheus::Family<prometheus::Gauge>& allocated_bytes_;
  prometheus::Family<prometheus::Gauge>& reserved_bytes_;
  prometheus::Family<prometheus::Gauge>& peak_bytes_;
  prometheus::Family<prometheus::Gauge>& weight_bytes_;
  prometheus::Family<prometheus::Counter>& comm_bytes_;
  prometheus::Family<prometheus::Counter>& comm_calls_;
  prometheus::Family<prometheus::Counter>& idle_seconds_;
  prometheus::Family<prometheus::Counter>& key_requests_;
  prometheus::Family<prometheus::Gauge>& key_queued_;
};

}  // namespace tessera::server
