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
        options_(AnyOptions(seed % 2 == 1)),
        teams_(options_.teams.empty() ? std::vector<Team>(1) : options_.teams),
        models_(seed % 4 < 2 ? 1 : 3),
        swap_seconds_(From(0, 2) * 0.1),
        share_per_cost_(From(0, 1) * 0.05),
        api_keys_(From(1, 3)),
        scheduler_(options_),
        groups_(options_.groups) {
    for (ModelId model = 0; model < models_; ++model) {
      std::vector<StepTime> times;
      times.reserve(teams_.size());
      for (const Team& team : teams_)
        times.push_back({team.shape(), From(0, 3) * 0.01, (1 + model) * 0.01 / team.size});
      scheduler_.AddModel(model, times);
    }
    for (int group = 0; group < options_.groups; ++group) BringUp(group);
  }

  int From(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  int AnyGroup() { return From(0, options_.groups - 1); }
  bool IsOpen(JobId request) const { return undelivered_.contains(request); }
  size_t open_requests() const { return undelivered_.size(); }
  const Scheduler& scheduler() const { return scheduler_; }
  int moves() const { return moves_; }

  JobId Submit(int steps, int cost, Priority priority, int count = 1) {
    SchedulingInfo scheduling = {
        .keys = [cost](int step) { return std::to_string(cost) + (step < 2 ? "a" : "b"); },
        .count = count,
        .steps = steps,
        .step_cost = static_cast<double>(cost),
        .priority = priority,
        .api_key = std::to_string(From(1, api_keys_)),
        .model = From(0, models_ - 1),
        .can_move = From(0, 5) > 0};
    // Some run on few teams, and some of those are too large for a single rank.
    if (!options_.teams.empty() && From(0, 9) == 0) {
      scheduling.shapes = {teams_[From(0, static_cast<int>(teams_.size()) - 1)].shape()};
      if (From(0, 2) > 0) scheduling.shapes.emplace_back();
    }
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
    Group& group = groups_[index];
    if (!std::exchange(group.up, true)) scheduler_.OnGroupUp(index);
    draining_.erase(index);
    for (ModelId model = 0; model < models_; ++model) {
      group.ready.insert(model);
      scheduler_.SetModelReady(index, model, true);
    }
    Dispatch();
  }

  void DrainAnyModel(int index) {
    const ModelId model = From(0, models_ - 1);
    Group& group = groups_[index];
    if (model == 0 || !group.up) return;
    scheduler_.SetModelReady(index, model, false);
    draining_.insert(index);
    if (scheduler_.HasJobsOf(index, model)) return;
    for (const auto& [job, held] : group.held) EXPECT_NE(jobs_[job].scheduling.model, model);
    group.ready.erase(model);
  }

  void BringDown(int index, Fault fault) {
    if (!groups_[index].up) return;
    const Group fallen = std::exchange(groups_[index], {});
    if (const auto blamed = scheduler_.OnGroupDown(index, fault, now_)) {
      ASSERT_EQ(fallen.owed.size(), 1) << "a job was blamed while others ran";
      const Job& job = jobs_[*fallen.owed.begin()];
      EXPECT_TRUE(job.must_be_alone || job.cost() >= exhausting_cost_)
          << "a job was blamed too soon";
      End(*blamed);
    }
    double largest = 0;
    double largest_in_a_step = 0;
    for (const Report& report : fallen.reports) {
      largest = std::max(largest, report.largest_cost);
      for (const auto& [job, steps] : report.progress)
        largest_in_a_step = std::max(largest_in_a_step, jobs_[job].cost());
    }
    if (fault == Fault::kOutOfMemory && largest_in_a_step > 0)
      exhausting_cost_ = std::min(exhausting_cost_, largest_in_a_step);
    for (const JobId id : fallen.owed) {
      Job& job = jobs_[id];
      job.must_be_alone = std::exchange(job.is_replay, true) || fault == Fault::kError ||
                          (fault == Fault::kOutOfMemory && job.cost() >= largest);
    }
    Dispatch();
  }

  void FinishPlan(int index) {
    Group& group = groups_[index];
    now_ += absl::Milliseconds(100);
    if (group.reports.empty()) return;
    // Any plan may end next that has no earlier one on any of its ranks.
    auto next = group.reports.begin() + From(0, static_cast<int>(group.reports.size()) - 1);
    for (auto earlier = next; earlier != group.reports.begin();) {
      if (Overlap((--earlier)->team, next->team)) next = earlier;
    }
    const Report report = *next;
    group.reports.erase(next);
    scheduler_.OnPlanDone(index,
                          {.team = report.team,
                           .memory_share = report.load * share_per_cost_,
                           .step_seconds = From(5, 20) * 0.01,
                           .admission_seconds = From(0, 2) * 0.01,
                           .swap_seconds = report.swaps ? swap_seconds_ : 0,
                           .resident_models = {report.model}},
                          now_);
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
    return std::ranges::all_of(groups_, [](const Group& group) { return group.held.empty(); });
  }

 private:
  struct Job {
    JobId request;
    SchedulingInfo scheduling;
    int total_steps;
    bool is_replay = false;
    bool must_be_alone = false;

    double cost() const { return scheduling.step_cost * (1 + scheduling.model); }
  };
  struct Report {
    int team = 0;
    ModelId model = 0;
    bool swaps = false;
    std::map<JobId, int> progress;
    double load = 0;
    double largest_cost = 0;
  };
  struct Held {
    int team = 0;
    int steps = 0;
  };
  struct Group {
    bool up = false;
    std::set<ModelId> ready;
    std::map<int, ModelId> resident;  // By rank.
    std::map<JobId, Held> held;       // By the workers.
    std::set<JobId> owed;             // Admitted, and neither delivered nor cancelled.
    std::deque<Report> reports;
  };

  Scheduler::Options AnyOptions(bool elastic) {
    if (!elastic) return {From(1, 3), From(1, 3), From(1, 3), From(1, 4)};
    return {.groups = From(1, 2),
            .max_batch = From(1, 4),
            .teams = TeamsOf({.mesh = {.patch = From(2, 8)}, .elastic = true})};
  }

  bool Overlap(int a, int b) const {
    return teams_[a].Has(teams_[b].first) || teams_[b].Has(teams_[a].first);
  }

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
                            [](const Group& each) { return each.up && each.reports.empty(); }) &&
        draining_.empty()) {
      EXPECT_EQ(undelivered, 0);
    }
  }

  void CheckCredit(const Plan& plan, const Group& group) const {
    if (!options_.teams.empty() && plan.micro_batches.empty()) return;
    const Team& team = teams_[plan.team];
    for (int rank = team.first; rank < team.first + team.size; ++rank) {
      const auto has_rank = [&](const Report& report) { return teams_[report.team].Has(rank); };
      EXPECT_LE(std::ranges::count_if(group.reports, has_rank), options_.stages);
    }
  }

  void CheckMove(const Plan::Move& move, int team, Group& group) {
    ASSERT_TRUE(group.held.contains(move.job)) << "a job that has ended was moved";
    EXPECT_EQ(std::exchange(group.held[move.job].team, team), move.from_team);
    EXPECT_NE(team, move.from_team);
    EXPECT_TRUE(jobs_[move.job].scheduling.can_move);
    for (const Report& report : group.reports) EXPECT_FALSE(report.progress.contains(move.job));
    ++moves_;
  }

  void Check(const Plan& plan, Group& group) {
    EXPECT_TRUE(group.up);
    CheckCredit(plan, group);
    EXPECT_LE(std::ssize(plan.micro_batches), options_.micro_batches);
    for (const JobId job : plan.removals) {
      if (const auto gone = group.held.extract(job)) {
        EXPECT_EQ(gone.mapped().team, plan.team);
      }
    }
    for (const Plan::Move& move : plan.moves) CheckMove(move, plan.team, group);
    for (const Plan::Admission& admission : plan.admissions) {
      for (const Group& any : groups_) EXPECT_FALSE(any.owed.contains(admission.job));
      group.owed.insert(admission.job);
      group.held[admission.job] = {plan.team};
    }
    for (const JobId job : group.owed)
      EXPECT_TRUE(!jobs_[job].must_be_alone || group.held.size() <= 1);

    Report& report = group.reports.emplace_back(Report{.team = plan.team, .model = plan.model});
    if (plan.micro_batches.empty()) return;
    EXPECT_TRUE(group.ready.contains(plan.model));
    const Team& team = teams_[plan.team];
    for (int rank = team.first; rank < team.first + team.size; ++rank)
      report.swaps |= std::exchange(group.resident[rank], plan.model) != plan.model;
    for (const auto& [job, held] : group.held) {
      report.load += held.team == plan.team ? jobs_[job].scheduling.step_cost : 0;
      report.largest_cost = std::max(report.largest_cost, jobs_[job].cost());
    }
    for (const std::vector<JobId>& batch : plan.micro_batches) {
      EXPECT_LE(std::ssize(batch), options_.max_batch);
      std::set<std::string> keys;
      for (const JobId id : batch) {
        const Job& job = jobs_[id];
        ASSERT_TRUE(IsOpen(job.request) && group.held.contains(id)) << "job " << id;
        Held& held = group.held[id];
        EXPECT_EQ(held.team, plan.team);
        EXPECT_EQ(job.scheduling.model, plan.model);
        const std::vector<TeamShape>& shapes = job.scheduling.shapes;
        EXPECT_TRUE(shapes.empty() || std::ranges::count(shapes, team.shape()) > 0);
        keys.insert(job.scheduling.keys(held.steps));
        EXPECT_TRUE(report.progress.emplace(id, ++held.steps).second);
        if (held.steps == job.total_steps) group.held.erase(id);
      }
      EXPECT_EQ(keys.size(), 1);
    }
  }

  std::mt19937 random_;
  Scheduler::Options options_;
  std::vector<Team> teams_;
  int models_;
  double swap_seconds_;
  int moves_ = 0;
  std::set<int> draining_;  // Groups that are not ready for some model.
  double share_per_cost_;
  int api_keys_;
  Scheduler scheduler_;
  absl::Time now_;
  std::vector<Group> groups_;
  std::vector<Job> jobs_;
  std::map<JobId, int> undelivered_;
  std::map<std::string, int> queued_by_key_;
  // Of the largest job in a step whenever memory ran out, the least.
  double exhausting_cost_ = std::numeric_limits<double>::infinity();
};

// Odd seeds have elastic groups, and every second pair of seeds has several models.
TEST(RandomEvents, EveryRequestEndsAndEveryPlanIsSound) {
  int moves = 0;
  for (int seed = 0; seed < 500 && !HasFailure(); ++seed) {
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
      } else if (draw < 26) {
        world.DrainAnyModel(world.AnyGroup());
      } else {
        world.FinishPlan(world.AnyGroup());
      }
      if (event % 5 == 0) world.CheckQueue();
    }
    while (!world.FinishRound()) {
    }
    EXPECT_EQ(world.open_requests(), 0);
    EXPECT_TRUE(world.WorkersHoldNothing());
    moves += world.moves();
  }
  EXPECT_GT(moves, 1000);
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
