// Seeded random events against a model of the workers, which checks every plan.
#include <algorithm>
#include <deque>
#include <limits>
#include <random>

#include <gtest/gtest.h>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        options_({From(1, 3), From(1, 3), From(1, 3), From(1, 4)}),
        share_per_cost_(From(0, 1) * 0.05),
        api_keys_(From(1, 3)),
        scheduler_(options_),
        groups_(options_.groups) {
    for (int group = 0; group < options_.groups; ++group) BringUp(group);
  }

  int From(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  int AnyGroup() { return From(0, options_.groups - 1); }
  bool IsOpen(JobId request) const { return undelivered_.contains(request); }
  size_t open_requests() const { return undelivered_.size(); }
  const Scheduler& scheduler() const { return scheduler_; }

  JobId Submit(int steps, int cost, Priority priority, int count = 1) {
    const SchedulingInfo scheduling = {
        .keys = [cost](int step) { return std::to_string(cost) + (step < 2 ? "a" : "b"); },
        .count = count,
        .steps = steps,
        .step_cost = static_cast<double>(cost),
        .priority = priority,
        .api_key = std::to_string(From(1, api_keys_))};
    const JobId request = jobs_.size();
    // Some samplers take a step more than they are asked for.
    jobs_.insert(jobs_.end(), count, {request, scheduling, steps + (From(0, 9) == 0 ? 1 : 0)});
    undelivered_[request] = count;
    scheduler_.Submit(request, scheduling, now_);
    Dispatch();
    return request;
  }

  void CancelAny() {
    if (undelivered_.empty()) return;
    End(std::next(undelivered_.begin(), From(0, static_cast<int>(undelivered_.size()) - 1))->first);
    Dispatch();
  }

  void BringUp(int index) {
    if (std::exchange(groups_[index].up, true)) return;
    scheduler_.OnGroupUp(index);
    Dispatch();
  }

  void BringDown(int index, Fault fault) {
    if (!groups_[index].up) return;
    const Group fallen = std::exchange(groups_[index], {});
    if (const auto blamed = scheduler_.OnGroupDown(index, fault, now_)) {
      ASSERT_EQ(fallen.owed.size(), 1) << "a job was blamed while others ran";
      const Job& job = jobs_[*fallen.owed.begin()];
      EXPECT_TRUE(job.must_be_alone || job.scheduling.step_cost >= exhausting_cost_)
          << "a job was blamed too soon";
      End(*blamed);
    }
    double largest = 0;
    for (const Report& report : fallen.reports) largest = std::max(largest, report.largest_cost);
    if (fault == Fault::kOutOfMemory && largest > 0)
      exhausting_cost_ = std::min(exhausting_cost_, largest);
    for (const JobId id : fallen.owed) {
      Job& job = jobs_[id];
      job.must_be_alone = std::exchange(job.is_replay, true) || fault == Fault::kError ||
                          (fault == Fault::kOutOfMemory && job.scheduling.step_cost >= largest);
    }
    Dispatch();
  }

  void FinishPlan(int index) {
    Group& group = groups_[index];
    now_ += absl::Milliseconds(100);
    if (group.reports.empty()) return;
    const Report report = group.reports.front();
    group.reports.pop_front();
    scheduler_.OnPlanDone(index, report.load * share_per_cost_);
    for (const auto& [id, completed] : report.progress) {
      const Job& job = jobs_[id];
      if (!IsOpen(job.request)) continue;
      scheduler_.OnProgress(id, completed, job.total_steps);
      if (completed < job.total_steps) continue;
      EXPECT_EQ(group.owed.erase(id), 1) << "a job was finished twice";
      scheduler_.OnDelivered(id);
      if (--undelivered_[job.request] == 0) End(job.request);
    }
    Dispatch();
  }

  // Returns whether the workers have run out of plans.
  bool FinishRound() {
    for (int group = 0; group < options_.groups; ++group) {
      BringUp(group);
      FinishPlan(group);
    }
    return std::ranges::all_of(groups_, [](const Group& group) { return group.reports.empty(); });
  }

  void CheckQueue() {
    for (const auto& [key, jobs] : scheduler_.TakeQueuedByKey()) queued_by_key_[key] = jobs;
    std::map<std::string, int> unstarted;
    for (const auto& [request, count] : undelivered_)
      unstarted[jobs_[request].scheduling.api_key] += count;
    for (const Group& group : groups_) {
      for (const JobId job : group.owed) --unstarted[jobs_[job].scheduling.api_key];
    }
    int queued = 0;
    for (const auto& [key, jobs] : queued_by_key_) {
      EXPECT_TRUE(0 <= jobs && jobs <= unstarted[key]) << key;
      queued += jobs;
    }
    EXPECT_EQ(queued, scheduler_.queued());

    const std::vector<JobId> waiting = scheduler_.WaitingRequests();
    EXPECT_EQ(std::set(waiting.begin(), waiting.end()).size(), waiting.size());
    if (waiting.empty()) return;
    const int position = From(1, static_cast<int>(waiting.size()));
    EXPECT_EQ(scheduler_.PositionOf(waiting[position - 1]), position);
    EXPECT_EQ(scheduler_.WaitingRequests(position),
              std::vector(waiting.begin(), waiting.begin() + position));
  }

  bool WorkersHoldNothing() const {
    return std::ranges::all_of(groups_, [](const Group& group) { return group.steps.empty(); });
  }

 private:
  struct Job {
    JobId request;
    SchedulingInfo scheduling;
    int total_steps;
    bool is_replay = false;
    bool must_be_alone = false;
  };
  struct Report {
    std::map<JobId, int> progress;
    double load = 0;
    double largest_cost = 0;
  };
  struct Group {
    bool up = false;
    std::map<JobId, int> steps;  // Of the jobs that the workers hold.
    std::set<JobId> owed;        // Admitted, and neither delivered nor cancelled.
    std::deque<Report> reports;
  };

  void End(JobId request) {
    scheduler_.Remove(request);
    undelivered_.erase(request);
    for (Group& group : groups_) {
      std::erase_if(group.owed, [&](JobId job) { return jobs_[job].request == request; });
    }
  }

  void Dispatch() {
    for (const Plan& plan : scheduler_.TakePlans(now_)) Check(plan, groups_[plan.group]);
    int undelivered = 0;
    for (const auto& [request, count] : undelivered_) undelivered += count;
    EXPECT_EQ(scheduler_.queued() + scheduler_.running(), undelivered);
    // Neither a reservation nor a job that yields leaves all the workers idle.
    if (std::ranges::all_of(groups_,
                            [](const Group& each) { return each.up && each.reports.empty(); })) {
      EXPECT_EQ(undelivered, 0);
    }
  }

  void Check(const Plan& plan, Group& group) {
    EXPECT_TRUE(group.up);
    EXPECT_LE(std::ssize(group.reports), options_.stages);
    EXPECT_LE(std::ssize(plan.micro_batches), options_.micro_batches);
    for (const JobId job : plan.removals) group.steps.erase(job);
    for (const Plan::Admission& admission : plan.admissions) {
      for (const Group& any : groups_) EXPECT_FALSE(any.owed.contains(admission.job));
      group.owed.insert(admission.job);
      group.steps[admission.job] = 0;
    }
    for (const JobId job : group.owed)
      EXPECT_TRUE(!jobs_[job].must_be_alone || group.steps.size() <= 1);

    Report& report = group.reports.emplace_back();
    for (const auto& [job, steps] : group.steps) {
      report.load += jobs_[job].scheduling.step_cost;
      report.largest_cost = std::max(report.largest_cost, jobs_[job].scheduling.step_cost);
    }
    for (const std::vector<JobId>& batch : plan.micro_batches) {
      EXPECT_LE(std::ssize(batch), options_.max_batch);
      std::set<std::string> keys;
      for (const JobId id : batch) {
        const Job& job = jobs_[id];
        ASSERT_TRUE(IsOpen(job.request) && group.steps.contains(id)) << "job " << id;
        keys.insert(job.scheduling.keys(group.steps[id]));
        EXPECT_TRUE(report.progress.emplace(id, ++group.steps[id]).second);
        if (group.steps[id] == job.total_steps) group.steps.erase(id);
      }
      EXPECT_EQ(keys.size(), 1);
    }
  }

  std::mt19937 random_;
  Scheduler::Options options_;
  double share_per_cost_;
  int api_keys_;
  Scheduler scheduler_;
  absl::Time now_;
  std::vector<Group> groups_;
  std::vector<Job> jobs_;
  std::map<JobId, int> undelivered_;
  std::map<std::string, int> queued_by_key_;
  // Of the largest job under way whenever memory ran out, the least.
  double exhausting_cost_ = std::numeric_limits<double>::infinity();
};

TEST(RandomEvents, EveryRequestEndsAndEveryPlanIsSound) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation world(seed);
    for (int event = 0; event < 500; ++event) {
      const int draw = world.From(0, 99);
      if (draw < 10) {
        world.Submit(world.From(1, 20), 1 << world.From(0, 4),
                     static_cast<Priority>(world.From(0, 2)), world.From(1, 3));
      } else if (draw < 12) {
        world.CancelAny();
      } else if (draw < 14) {
        const int group = world.AnyGroup();
        world.BringDown(group, static_cast<Fault>(world.From(0, 2)));
      } else if (draw < 24) {
        world.BringUp(world.AnyGroup());
      } else {
        world.FinishPlan(world.AnyGroup());
      }
      if (event % 5 == 0) world.CheckQueue();
    }
    while (!world.FinishRound()) {
    }
    EXPECT_EQ(world.open_requests(), 0);
    EXPECT_TRUE(world.WorkersHoldNothing());
  }
}

TEST(RandomEvents, NoFloodStarvesALargeRequest) {
  for (int seed = 0; seed < 15 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation world(seed);
    const auto flooding = static_cast<Priority>(world.From(0, 2));
    const auto flood = [&] {
      while (world.open_requests() < 60) world.Submit(world.From(1, 4), world.From(1, 2), flooding);
    };
    flood();
    const JobId large = world.Submit(8, 16, Priority::kLow);
    // Its 128 units of work, at a 1024th of the time, with some to spare.
    for (int round = 0; round < 200'000 && world.IsOpen(large); ++round) {
      flood();
      world.FinishRound();
    }
    EXPECT_FALSE(world.IsOpen(large));
  }
}

TEST(RandomEvents, NoFloodStarvesTheSuspectsOfAFault) {
  for (int seed = 0; seed < 15 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation world(seed);
    const JobId large = world.Submit(8, 16, static_cast<Priority>(world.From(0, 2)));
    for (int round = 0; round < 5000 && world.IsOpen(large); ++round) {
      while (world.open_requests() < 20) {
        world.Submit(world.From(1, 4), world.From(1, 2), static_cast<Priority>(world.From(0, 2)));
      }
      if (round == 0) world.BringDown(0, Fault::kError);
      world.FinishRound();
    }
    EXPECT_FALSE(world.IsOpen(large));
  }
}

}  // namespace
}  // namespace tessera::server
