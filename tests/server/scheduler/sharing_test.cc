// How jobs share the ranks of an elastic group, and how models share a lane.
#include <algorithm>
#include <cmath>
#include <deque>

#include <gmock/gmock.h>

#include "server/scheduler/scheduler.h"

namespace tessera::server {
namespace {

class SharingTest : public ::testing::Test {
 protected:
  // Each doubling of a team is projected to take 0.6 of the time, and CFG pairs a little less.
  void Start(int ranks, bool measures_steps = true) {
    teams = TeamsOf({.mesh = {.patch = ranks}, .elastic = true});
    scheduler = Scheduler(
        {.teams = ranks > 1 ? teams : std::vector<Team>(), .measures_steps = measures_steps});
    std::vector<StepTime> times;
    times.reserve(teams.size());
    for (const Team& team : teams) times.push_back({team.shape(), 0, Projected(team.shape())});
    scheduler.OnGroupUp(0);
    for (ModelId model = 0; model < 3; ++model) {
      scheduler.AddModel(model, times);
      scheduler.SetModelReady(0, model, true);
    }
  }
  // Its steps take as long as the others' on one rank, almost whatever the batch.
  ModelId AddTextModel() {
    scheduler.AddModel(3, {{TeamShape(), 0.1, 1e-4}}, /*is_text=*/true);
    scheduler.SetModelReady(0, 3, true);
    return 3;
  }
  static double Projected(TeamShape shape) {
    return 0.1 * std::pow(0.6, std::log2(shape.size())) * (shape.cfg == 2 ? 0.9 : 1);
  }

  JobId Submit(SchedulingInfo scheduling) {
    scheduling.keys = [](int) { return ""; };
    steps.push_back(scheduling.steps);
    taken.push_back(0);
    scheduler.Submit(steps.size() - 1, scheduling, now);
    return steps.size() - 1;
  }
  bool IsDone(JobId job) const { return taken[job] == steps[job]; }
  const Team& TeamOf(JobId job) const { return teams[team_of.at(job)]; }

  // Runs so many plans with `open` jobs in all, adding such ones. They end at different times.
  void Flood(SchedulingInfo scheduling, int open, int count) {
    while (count-- > 0) {
      now += absl::Seconds(1);
      while (scheduler.running() + scheduler.queued() < open) {
        scheduling.steps = 10 + static_cast<int>(steps.size() % 7);
        Submit(scheduling);
      }
      Run(1);
    }
  }

  // Finishes so many plans, the oldest first.
  void Run(int count) {
    while (count-- > 0) {
      for (Plan& plan : scheduler.TakePlans(now)) plans.push_back(std::move(plan));
      if (plans.empty()) return;
      const Plan plan = std::move(plans.front());
      plans.pop_front();
      const bool swapped = std::exchange(resident, plan.model) != plan.model;
      swaps += swapped ? 1 : 0;
      moves += static_cast<int>(plan.moves.size());
      const std::vector<JobId> jobs = plan.micro_batches.at(0);
      const auto batch = static_cast<double>(jobs.size());
      scheduler.OnPlanDone(0,
                           {.team = plan.team,
                            .memory_share = share_per_job * batch / teams[plan.team].size,
                            .step_seconds = batch * seconds_of(teams[plan.team].shape()),
                            .swap_seconds = swapped ? swap_seconds : 0,
                            .resident_models = {plan.model}},
                           now);
      largest_batch = std::max(largest_batch, jobs.size());
      for (const JobId job : jobs) {
        team_of[job] = plan.team;
        scheduler.OnProgress(job, ++taken[job], steps[job]);
        if (IsDone(job)) scheduler.Remove(job);
      }
    }
  }

  Scheduler scheduler{{}};
  absl::Time now = absl::UnixEpoch();
  std::vector<Team> teams;
  std::function<double(TeamShape)> seconds_of = Projected;
  double share_per_job = 0.001;
  double swap_seconds = 0;
  std::deque<Plan> plans;
  std::vector<int> steps;
  std::vector<int> taken;
  std::map<JobId, int> team_of;
  ModelId resident = 0;
  int swaps = 0;
  int moves = 0;
  size_t largest_batch = 0;
};

TEST_F(SharingTest, AJobNarrowsAsWorkArrivesAndWidensAsItEnds) {
  Start(8);
  const JobId first = Submit({.steps = 100});
  Run(10);
  EXPECT_EQ(TeamOf(first).shape(), (TeamShape{2, 4}));
  const JobId second = Submit({.steps = 100});
  Run(10);
  EXPECT_EQ(TeamOf(first).size, 4);
  EXPECT_EQ(TeamOf(second).size, 4);
  for (int i = 0; i < 6; ++i) Submit({.steps = 100});
  Run(100);
  std::set<int> ranks;
  for (JobId job = 0; job < 8; ++job) {
    EXPECT_EQ(TeamOf(job).size, 1);
    ranks.insert(TeamOf(job).first);
  }
  EXPECT_EQ(ranks.size(), 8);
  steps[first] = 10'000;
  Run(2000);
  EXPECT_EQ(TeamOf(first).size, 8);
}

TEST_F(SharingTest, TheLastJobsMoveApartToWiden) {
  Start(4);
  for (int i = 0; i < 4; ++i) Submit({.steps = 1000});
  Run(20);
  std::vector<JobId> neighbours;
  for (JobId job = 0; job < 4; ++job) {
    if (TeamOf(job).first < 2) {
      neighbours.push_back(job);
    } else {
      steps[job] = taken[job] + 5;
    }
  }
  Run(100);
  ASSERT_EQ(neighbours.size(), 2);
  for (const JobId job : neighbours) EXPECT_EQ(TeamOf(job).size, 2);
}

TEST_F(SharingTest, AnIdleRankTakesAJobOutOfABatch) {
  Start(2);
  for (int i = 0; i < 5; ++i) Submit({.steps = 1000, .shapes = {TeamShape()}});
  Run(20);
  scheduler.Remove(4);
  std::vector<JobId> batch;
  for (JobId job = 0; job < 4; ++job) {
    if (TeamOf(job).first == 0) {
      batch.push_back(job);
    } else {
      steps[job] = taken[job] + 5;
    }
  }
  Run(100);
  EXPECT_TRUE(std::ranges::any_of(batch, [&](JobId job) { return TeamOf(job).first == 1; }));
}

TEST_F(SharingTest, BatchesGrowPastLeanOnesOnlyForABurstOrALongQueue) {
  const auto running_after = [&](int late_jobs, absl::Duration later) {
    Start(2);
    for (int i = 0; i < 2; ++i) Submit({.steps = 100});
    Run(10);
    now += later;
    for (int i = 0; i < late_jobs; ++i) Submit({.steps = 100});
    Run(10);
    plans.clear();
    return scheduler.running();
  };
  EXPECT_EQ(running_after(4, absl::Minutes(1)), 2);
  EXPECT_EQ(running_after(4, absl::ZeroDuration()), 5);
  EXPECT_EQ(running_after(30, absl::Minutes(1)), 8);
}

TEST_F(SharingTest, LaterJobsWithLargerLeanBatchesKeepNoOlderOneWaiting) {
  Start(8);
  const SchedulingInfo text = {.model = AddTextModel()};
  Flood(text, 16, 200);
  const JobId image = Submit({.steps = 30});
  Flood(text, 17, 1000);
  EXPECT_TRUE(IsDone(image));
}

TEST_F(SharingTest, NoRankIdlesBesideABatchThatCannotMove) {
  Start(2);
  const SchedulingInfo pinned = {.steps = 1000, .shapes = {TeamShape()}, .can_move = false};
  for (int i = 0; i < 5; ++i) Submit(pinned);
  Run(40);
  scheduler.Remove(4);
  for (JobId job = 0; job < 4; ++job) {
    if (TeamOf(job).first == 1) steps[job] = taken[job] + 5;
  }
  Run(40);
  ASSERT_GE(scheduler.running(), 2);
  const JobId late = Submit(pinned);
  Run(10);
  EXPECT_GT(taken[late], 0);
}

TEST_F(SharingTest, AHigherPriorityGetsMoreRanks) {
  Start(4);
  for (int i = 0; i < 3; ++i) Submit({.steps = 200});
  Run(20);
  now += absl::Hours(1);
  const JobId high = Submit({.steps = 100, .priority = Priority::kHigh});
  Run(40);
  EXPECT_GE(TeamOf(high).size, 2);
}

TEST_F(SharingTest, AHigherPriorityTakesOverEveryRankOfABacklog) {
  Start(4);
  for (int i = 0; i < 8; ++i) Submit({.steps = 1000, .priority = Priority::kLow});
  Run(40);
  std::vector<JobId> high(4);
  for (JobId& job : high) job = Submit({.steps = 100, .priority = Priority::kHigh});
  Run(60);
  std::set<int> ranks;
  for (const JobId job : high) {
    for (int i = 0; i < TeamOf(job).size; ++i) ranks.insert(TeamOf(job).first + i);
  }
  EXPECT_EQ(ranks.size(), 4);
}

TEST_F(SharingTest, MeasuredTimesOverruleThePlannersUntilTheyAreOld) {
  const auto slow_bands = [](TeamShape shape) { return Projected(shape) * shape.bands * 2; };
  seconds_of = slow_bands;
  Start(8);
  const JobId job = Submit({.steps = 10'000});
  Run(100);
  EXPECT_EQ(TeamOf(job).shape(), (TeamShape{2, 1}));
  moves = 0;
  seconds_of = [](TeamShape shape) { return 2 * Projected(shape); };
  Run(500);
  EXPECT_EQ(moves, 0);
  now += absl::Hours(2);
  Run(100);
  EXPECT_EQ(TeamOf(job).size, 8);
}

TEST_F(SharingTest, PlannedTimesStayAsTheyAre) {
  seconds_of = [](TeamShape shape) { return shape.size(); };
  Start(4, /*measures_steps=*/false);
  const JobId job = Submit({.steps = 1000});
  Run(100);
  EXPECT_EQ(TeamOf(job).size, 4);
}

TEST_F(SharingTest, AJobTakesTheQuickestOfItsOwnShapes) {
  Start(4);
  const JobId job = Submit({.steps = 100, .shapes = {{1, 1}, {1, 2}, {1, 4}}});
  Run(1);
  EXPECT_EQ(TeamOf(job).shape(), (TeamShape{1, 4}));
}

TEST_F(SharingTest, AJobThatCannotMoveKeepsAPair) {
  Start(4);
  const JobId pinned = Submit({.steps = 1000, .can_move = false});
  Run(5);
  const int team = team_of[pinned];
  EXPECT_EQ(teams[team].size, 2);
  for (int i = 0; i < 20; ++i) Submit({.steps = 10});
  Run(3000);
  EXPECT_EQ(team_of[pinned], team);
  EXPECT_EQ(scheduler.queued() + scheduler.running(), 0);
}

TEST_F(SharingTest, AJobTooLargeForOneRankHasTheGroupToItself) {
  Start(4);
  const JobId before = Submit({.steps = 20});
  const JobId large = Submit({.steps = 20, .shapes = {{1, 4}}});
  const JobId after = Submit({.steps = 20});
  while (taken[large] == 0) Run(1);
  EXPECT_TRUE(IsDone(before));
  while (!IsDone(large)) Run(1);
  EXPECT_EQ(TeamOf(large).shape(), (TeamShape{1, 4}));
  EXPECT_EQ(taken[after], 0);
}

TEST_F(SharingTest, AJobThatTakesTheGroupReservesItWhileTheFirstRankIsLent) {
  Start(2);
  // So that the lanes know what fits.
  for (int i = 0; i < 2; ++i) Submit({.steps = 5, .shapes = {TeamShape()}});
  Run(20);
  // The first has had its only step planned by the time that the second takes a team.
  Submit({.steps = 1, .model = 1, .shapes = {TeamShape()}});
  const JobId second = Submit({.steps = 10, .can_move = false});
  Run(5);
  ASSERT_EQ(TeamOf(second).size, 2);
  const JobId large = Submit({.steps = 10, .shapes = {{1, 2}}});
  Flood({.can_move = false}, 20, 500);
  EXPECT_TRUE(IsDone(large));
}

TEST_F(SharingTest, WhatAWideTeamTakesOfMemoryLetsNoBatchOntoOneRank) {
  share_per_job = 0.5;
  Start(8);
  Submit({.steps = 5});
  Run(5);
  for (int i = 0; i < 32; ++i) Submit({.steps = 5});
  Run(1000);
  EXPECT_EQ(largest_batch, 1);
  EXPECT_EQ(scheduler.queued() + scheduler.running(), 0);
}

TEST_F(SharingTest, RequestsAreGroupedByModel) {
  swap_seconds = 1;
  Start(1);
  for (int i = 0; i < 60; ++i) Submit({.steps = 10, .model = i % 3});
  Run(1000);
  EXPECT_EQ(scheduler.queued() + scheduler.running(), 0);
  EXPECT_EQ(largest_batch, 4);
  EXPECT_LE(swaps, 9);
}

TEST_F(SharingTest, NoFloodOfOneModelStarvesAnother) {
  swap_seconds = 1;
  Start(1);
  for (int i = 0; i < 8; ++i) Submit({.steps = 10});
  const JobId other = Submit({.steps = 10, .model = 1});
  for (int plan = 0; plan < 100; ++plan) {
    while (scheduler.queued() < 20) Submit({.steps = 10});
    Run(1);
  }
  EXPECT_TRUE(IsDone(other));
}

TEST_F(SharingTest, NoFloodOfTextsStarvesAnImage) {
  Start(1);
  const SchedulingInfo text = {.model = AddTextModel()};
  Flood(text, 8, 50);
  const JobId image = Submit({.steps = 10});
  Flood(text, 8, 200);
  EXPECT_TRUE(IsDone(image));
}

TEST_F(SharingTest, ATextOfALowerPriorityGetsItsShareOfTheTime) {
  Start(1);
  const JobId text =
      Submit({.steps = 100'000, .priority = Priority::kLow, .model = AddTextModel()});
  const JobId image = Submit({.steps = 100'000});
  Run(1000);
  EXPECT_NEAR(static_cast<double>(taken[image]) / taken[text], 16, 2);
}

TEST_F(SharingTest, AHigherPriorityOfAnotherModelTakesOverAndSwapsStayRare) {
  swap_seconds = 0.5;
  Start(1);
  const JobId low = Submit({.steps = 100'000, .priority = Priority::kLow});
  Run(10);
  const JobId high = Submit({.steps = 100'000, .model = 1});
  Run(3);
  EXPECT_GT(taken[high], 0);
  Run(5000);
  EXPECT_NEAR(static_cast<double>(taken[high]) / taken[low], 16, 4);
  EXPECT_LT(swaps * swap_seconds, 0.1 * 5000 * Projected({}));
}

TEST_F(SharingTest, ASuspectWhoseModelIsNotReadyHoldsUpNoOther) {
  Start(2);
  Submit({.steps = 10, .model = 1});
  const JobId ready = Submit({.steps = 10});
  Run(4);
  scheduler.OnGroupDown(0, Fault::kError, now);
  plans.clear();
  taken = {0, 0};
  scheduler.OnGroupUp(0);
  Run(20);
  EXPECT_TRUE(IsDone(ready));
}

TEST_F(SharingTest, AModelsJobsWaitUntilTheGroupIsReadyForIt) {
  Start(1);
  scheduler.SetModelReady(0, 1, false);
  const JobId waits = Submit({.steps = 2, .model = 1});
  const JobId passes = Submit({.steps = 2});
  Run(10);
  EXPECT_TRUE(IsDone(passes));
  EXPECT_FALSE(scheduler.HasJobsOf(0, 1));
  scheduler.SetModelReady(0, 1, true);
  Run(1);
  EXPECT_TRUE(scheduler.HasJobsOf(0, 1));
  Run(1);
  EXPECT_TRUE(IsDone(waits));
  EXPECT_FALSE(scheduler.HasJobsOf(0, 1));
}

}  // namespace
}  // namespace tessera::server
