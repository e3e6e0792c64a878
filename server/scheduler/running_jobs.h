#pragma once

#include <map>
#include <optional>
#include <vector>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// The jobs that one group of workers has been given, and whose turn it is.
//
// Jobs run in classes: each priority has an ordinary class and a short-job one, for jobs that would
// otherwise wait for far longer ones. A class has a fixed number of slots and its own
// micro-batches. Batches take turns by their cost, so those of one class get equal time whatever
// their size, and each class gets four times that of the one below. No job is ever left without
// turns.
class RunningJobs {
 public:
  struct Shape {
    int micro_batches = 1;  // In a plan.
    int max_batch = 1;
  };

  struct Job {
    const SchedulingInfo* scheduling = nullptr;  // Outlives the job.
    int job_class = 0;
    int steps = 0;
    int planned_steps = 0;
    double due = 0;  // When its next step would end, on a clock that counts cost.

    int steps_left() const { return steps > planned_steps ? steps - planned_steps : 0; }
  };

  explicit RunningJobs(const Shape& shape) : shape_(shape) {}

  static int OrdinaryClass(Priority priority) { return 2 * static_cast<int>(priority); }
  // The class with a slot for such a job, if there is one.
  std::optional<int> ClassFor(const SchedulingInfo& scheduling) const;

  void Add(JobId id, const SchedulingInfo& scheduling, int job_class);
  void SetSteps(JobId id, int steps) { jobs_.at(id).steps = steps; }
  void Erase(JobId id) { jobs_.erase(id); }

  // The micro-batches of the next plan, none if no job has a step left. Counts their steps.
  std::vector<std::vector<JobId>> TakeTurn();

  const std::map<JobId, Job>& jobs() const { return jobs_; }
  // Of the jobs with steps left: the sum and the largest of their step costs, and the cost of all
  // those steps.
  double load() const;
  double largest_cost() const;
  double work_left() const;

 private:
  Shape shape_;
  std::map<JobId, Job> jobs_;
  double clock_ = 0;
};

}  // namespace tessera::server
