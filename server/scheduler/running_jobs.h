#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "server/scheduler/scheduling_info.h"

namespace tessera::server {

// The jobs that one lane has been given, and whose turn it is.
//
// Jobs run in classes: each priority has an ordinary class and a short-job one, for jobs that would
// otherwise wait for far longer ones. A class has a fixed number of slots and its own
// micro-batches. Batches take turns by their cost, so those of one class get equal time whatever
// their size, and each class gets four times that of the one below. No job is ever left without
// turns. A class takes jobs of one model at a time.
class RunningJobs {
 public:
  struct Shape {
    int micro_batches = 1;  // In a plan.
    int max_batch = 1;
    bool has_teams = false;
  };

  struct Job {
    const SchedulingInfo* scheduling = nullptr;  // Outlives the job.
    int job_class = 0;
    int steps = 0;
    int planned_steps = 0;
    double due = 0;  // When its next step would end, on a clock that counts cost.
    int team = 0;    // Of its latest plan.
    int unreported_steps = 0;
    absl::Time arrival;
    std::string first_key;  // Of its first step.

    int steps_left() const { return steps > planned_steps ? steps - planned_steps : 0; }
    double work_left() const { return steps_left() * scheduling->step_cost; }
    bool has_started() const { return planned_steps > 0; }
    bool is_pinned() const { return has_started() && !scheduling->can_move; }
  };

  explicit RunningJobs(const Shape& shape) : shape_(shape) {}

  static int OrdinaryClass(Priority priority) { return 2 * static_cast<int>(priority); }
  // The class with a slot for such a job, if there is one. It may have to drain of another model
  // first. `swap_cost` is what it would take to bring the job's model to the device. With
  // `is_full`, its ordinary class counts as having no slot.
  std::optional<int> ClassFor(const SchedulingInfo& scheduling, double swap_cost,
                              bool is_full = false) const;
  bool HasOtherModel(int job_class, ModelId model) const;

  void Add(JobId id, Job job, int job_class);
  void SetSteps(JobId id, int steps) { jobs_.at(id).steps = steps; }
  void OnStepReported(JobId id) { --jobs_.at(id).unreported_steps; }
  void Erase(JobId id) { jobs_.erase(id); }

  using Turn = std::vector<std::vector<JobId>>;
  // The micro-batches of the next plan, all of one model; none if no job that may run has a step
  // left.
  Turn NextTurn(const std::function<bool(const Job&)>& may_run) const;
  // Counts its steps.
  void Take(const Turn& turn, int team);

  const std::map<JobId, Job>& jobs() const { return jobs_; }
  // Of the jobs with steps left: their number, the sum and the largest of the memory costs of one
  // model's, the highest class of that model's (-1 if there is none), and the cost of all the
  // steps.
  int unfinished() const;
  double load(ModelId model) const;
  double largest_cost(ModelId model) const;
  int top_class(ModelId model) const;
  double work_left() const;

 private:
  Shape shape_;
  std::map<JobId, Job> jobs_;
  double clock_ = 0;
};

}  // namespace tessera::server
