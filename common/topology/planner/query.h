// What `tessera plan` and `--parallel auto` ask of a worker, since only workers know models.
#pragma once

#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "common/topology/planner/costs.h"

namespace tessera::planner {

struct Query {
  // What is left out is the model's default.
  std::optional<Extent> size;
  std::optional<int> steps;
  std::optional<int> frames;
  Precision precision = {Dtype::kFp16};
  bool model_chooses_dtype = false;  // The worker sees to that before it answers.
  TextEncoders text_encoders = TextEncoders::kAuto;
  Hardware hardware;
  // If set, the devices and their memory are those of these GPUs of the worker's host, which may
  // repeat. An empty list is all of them.
  std::optional<std::vector<int>> gpus;
  int64_t max_memory_bytes = 0;  // If it is not 0, no device has more.
  int max_batch = Workload().max_batch;
  Layout layout;
  // Whether `layout` is only where to search from. If it is elastic, only its mesh is then sought.
  bool search = true;
  bool may_be_elastic = true;  // Whether a search puts an elastic group first, where that works.
};

struct Answer {
  Workload workload;
  Hardware hardware;
  std::vector<Forecast> forecasts;  // The best first.
  double job_cost = 0;              // See CostOfJob.
  Mesh elastic_mesh;                // For all the devices, whatever the layout.
};

absl::StatusOr<Answer> AnswerQuery(const Query& query, const ModelShape& model, Counter& counter);

}  // namespace tessera::planner
