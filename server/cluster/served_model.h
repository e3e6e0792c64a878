#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "common/job/job_spec.h"
#include "server/cluster/cluster_options.h"
#include "server/cluster/memory_limit.h"
#include "server/cluster/served_files.h"
#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

inline constexpr ModelId kDefaultModel = 0;

// The times in a row that a group went down while it was loading a model.
struct LoadFaults {
  int count = 0;
  int weight = 0;
  bool is_suspect = false;  // The next try is to be made with no job beside it.
  absl::Time latest = absl::InfinitePast();
};

// One version of a model's files, which a request keeps from before its validation to its end. Only
// the event loop may look into it.
struct ServedModel {
  ModelId id = kDefaultModel;
  std::string name;
  std::string stamp;
  std::string location;  // On the server's host.
  MemoryLimit memory;

  // Once it is open. The second has the server's name and limits, and the defaults held to those.
  v1::ModelInfo workers_info;
  std::optional<v1::ModelInfo> info;
  std::vector<StepTime> step_times;
  int64_t host_bytes = 0;  // On the rank that needs most.

  ServedFiles files;  // Unused for the default, whose groups check their own.
  LoadFaults faults;
  bool is_current = true;  // Whether new requests for `name` get it.
  v1::ModelState state = v1::MODEL_STATE_ON_DISK;
  absl::Time last_used;
  // A failure is for good. From `retry_time` on, the same files make a new version.
  absl::Status failure;
  absl::Time retry_time;

  // Takes what each rank of a group says of it.
  void Learn(int group, const std::vector<worker::v1::Ready>& ranks, const ClusterOptions& options);
  // Adds what depends on the model to what a request says of its jobs.
  void AddTo(SchedulingInfo& scheduling, const JobSpec& spec, const Layout& layout) const;
  // A FAILED_PRECONDITION for clients, who are not told where the files lie.
  absl::Status ErrorOf(const std::string& cause) const;
};

using ModelPtr = std::shared_ptr<ServedModel>;

}  // namespace tessera::server
