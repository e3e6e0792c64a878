#include "server/scheduler/scheduler.h"

#include <gmock/gmock.h>

#include "server/scheduler/queue_positions.h"

namespace tessera::server {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Batches = std::vector<std::vector<JobId>>;

auto Admits(JobId job) { return Field(&Plan::Admission::job, job); }

// Jobs of one cost share a key.
SchedulingInfo Work(int steps = 1000, double cost = 1, Priority priority = Priority::kNormal) {
  return {.keys = [cost](int) { return std::to_string(cost); },
          .steps = steps,
          .step_cost = cost,
          .priority = priority};
}

SchedulingInfo From(const std::string& api_key, SchedulingInfo scheduling = Work(1)) {
  scheduling.api_key = api_key;
  return scheduling;
}

class SchedulerTest : public ::testing::Test {
 protected:
  // With every group's memory measured.
  void Start(const Scheduler::Options& options, double share_per_cost = 0) {
    scheduler = Scheduler(options);
    memory_share = share_per_cost;
    for (int group = 0; group < options.groups; ++group) scheduler.OnGroupUp(group);
    for (int group = 0; group < options.groups; ++group)
      scheduler.Submit(900 + group, Work(2), now);
    for (const Plan& plan : Take())
      scheduler.OnPlanDone(plan.group, {.memory_share = share_per_cost}, now);
    for (int group = 0; group < options.groups; ++group) {
      scheduler.OnProgress(900 + group, 2, 2);
      scheduler.Remove(900 + group);
    }
  }
  void Submit(std::initializer_list<JobId> requests, const SchedulingInfo& scheduling = Work()) {
    for (const JobId request : requests) scheduler.Submit(request, scheduling, now);
  }
  std::vector<Plan> Take() { return scheduler.TakePlans(now); }
  // Completes a plan of group 0, and returns the one that takes its place.
  Plan Next() {
    scheduler.OnPlanDone(0, {.memory_share = memory_share}, now);
    const std::vector<Plan> plans = Take();
    EXPECT_THAT(plans, SizeIs(1));
    return plans.at(0);
  }
  // The steps that each job takes in so many more plans.
  std::map<JobId, int> StepsIn(int plans) {
    std::map<JobId, int> steps;
    while (plans-- > 0) {
      for (const auto& batch : Next().micro_batches) {
        for (const JobId job : batch) ++steps[job];
      }
    }
    return steps;
  }
  // Brings group 0 down and up again, and removes the request that is blamed.
  std::optional<JobId> Restart(Fault fault) {
    const std::optional<JobId> blamed = scheduler.OnGroupDown(0, fault, now);
    if (blamed) scheduler.Remove(*blamed);
    scheduler.OnGroupUp(0);
    return blamed;
  }
  // Of a request for one job whose steps have all been planned.
  void Deliver(JobId job) {
    scheduler.OnProgress(job, 1, 1);
    scheduler.OnDelivered(job);
    scheduler.Remove(job);
  }

  absl::Time now = absl::FromUnixSeconds(1000);
  double memory_share = 0;
  Scheduler scheduler{{}};
};

TEST_F(SchedulerTest, PlansAheadByAWindowThatGrowsWithThePipeline) {
  for (const auto& [stages, window] : {std::pair(1, 2), {4, 5}}) {
    Start({.stages = stages});
    EXPECT_THAT(Take(), IsEmpty());
    Submit({1});
    const std::vector<Plan> plans = Take();
    ASSERT_THAT(plans, SizeIs(window));
    EXPECT_THAT(plans[0].admissions, ElementsAre(Admits(1)));
    EXPECT_THAT(plans[1].admissions, IsEmpty());
    EXPECT_THAT(Take(), IsEmpty());
    EXPECT_EQ(Next().micro_batches, Batches({{1}}));
  }
}

TEST_F(SchedulerTest, JobsJoinARunningBatchWhenTheirKeysMeet) {
  Start({});
  SchedulingInfo scheduling = Work();
  scheduling.keys = [](int step) { return step < 2 ? "warm-up" : "displaced"; };
  Submit({1}, scheduling);
  Take();
  Submit({2}, scheduling);
  EXPECT_EQ(StepsIn(4), (std::map<JobId, int>{{1, 2}, {2, 2}}));
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, SizesGetEqualTime) {
  Start({});
  Submit({1}, Work(1000, 16));
  Submit({2, 3}, Work(1000, 1));
  Take();
  EXPECT_EQ(StepsIn(90), (std::map<JobId, int>{{1, 10}, {2, 80}, {3, 80}}));
}

TEST_F(SchedulerTest, EveryPipelineStageGetsAMicroBatch) {
  Start({.stages = 2, .micro_batches = 2, .max_batch = 2});
  Submit({1, 2});
  EXPECT_EQ(Take()[0].micro_batches, Batches({{1}, {2}}));
  Submit({3, 4, 5});
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2}, {3, 4}}));
  EXPECT_EQ(scheduler.queued(), 1);
}

TEST_F(SchedulerTest, QueuedJobFollowsTheLastStepOfAnotherAndReportsItsWait) {
  Start({.max_batch = 1});
  Submit({1, 2}, Work(2));
  EXPECT_EQ(Take()[0].admissions.at(0).waited, absl::ZeroDuration());
  now += absl::Milliseconds(1500);
  const Plan plan = Next();
  ASSERT_THAT(plan.admissions, ElementsAre(Admits(2)));
  EXPECT_EQ(plan.admissions[0].waited, absl::Milliseconds(1500));
  EXPECT_EQ(plan.micro_batches, Batches({{2}}));
}

TEST_F(SchedulerTest, WorkersMayAskForMoreSteps) {
  Start({});
  Submit({1}, Work(1));
  EXPECT_THAT(Take(), SizeIs(1));
  scheduler.OnProgress(1, 1, 2);
  EXPECT_EQ(Next().micro_batches, Batches({{1}}));
}

TEST_F(SchedulerTest, ShortJobPassesALongOneThatHoldsTheOnlySlot) {
  Start({.max_batch = 1});
  Submit({1, 2}, Work(200));
  Take();
  Submit({3}, Work(4));
  EXPECT_EQ(StepsIn(5), (std::map<JobId, int>{{1, 1}, {3, 4}}));
  EXPECT_THAT(scheduler.WaitingRequests(), ElementsAre(2));
}

TEST_F(SchedulerTest, HigherPriorityTakesOverButStarvesNobody) {
  Start({.max_batch = 1});
  Submit({1}, Work(1000, 1, Priority::kLow));
  Take();
  Submit({2}, Work(1000, 1, Priority::kNormal));
  EXPECT_EQ(StepsIn(15), (std::map<JobId, int>{{2, 15}}));
  Submit({3}, Work(1000, 1, Priority::kHigh));
  EXPECT_EQ(StepsIn(273), (std::map<JobId, int>{{1, 1}, {2, 16}, {3, 256}}));
}

TEST_F(SchedulerTest, RequestForManyImagesTakesTurnsWithOthers) {
  Start({.max_batch = 1});
  SchedulingInfo many = Work(1);
  many.count = 64;
  Submit({1}, many);
  Take();
  Submit({100}, Work(1));
  EXPECT_EQ(StepsIn(4).count(100), 1);
}

TEST_F(SchedulerTest, PausedRequestStartsNoMoreAndTakesNoRoomInTheQueue) {
  Start({.max_batch = 1});
  SchedulingInfo many = Work();
  many.count = 3;
  Submit({1}, many);
  Take();
  scheduler.SetPaused(1, true);
  EXPECT_EQ(scheduler.queued(), 0);
  scheduler.SetPaused(1, false);
  EXPECT_EQ(scheduler.queued(), 2);
}

TEST_F(SchedulerTest, MeasuredMemoryLimitsWhatRunsTogether) {
  Start({}, /*share_per_cost=*/0.4);
  Submit({1, 2, 3});
  EXPECT_EQ(Take()[0].micro_batches, Batches({{1, 2}}));
  // Two turn out to take no more than one.
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2, 3}}));
}

TEST_F(SchedulerTest, JobsWhoseStepsCostTheSameAreAdmittedByWhatTheyHold) {
  Start({}, /*share_per_cost=*/0.004);
  SchedulingInfo long_text = Work();
  long_text.held = 100;
  Submit({1, 2, 3}, long_text);
  EXPECT_EQ(Take()[0].micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, OldBacklogGetsOneSlotAndThenTheMemoryGoesToAHigherPriority) {
  Start({}, /*share_per_cost=*/0.8);
  Submit({1, 2, 3, 4}, Work(4));
  Take();
  now += absl::Minutes(10);
  Submit({5}, Work(4, 1, Priority::kHigh));
  EXPECT_EQ(StepsIn(10), (std::map<JobId, int>{{1, 2}, {2, 4}, {5, 4}}));
}

TEST(MemoryModel, AllowsForOneDecodingAndGuessesItUntilItHasSeenOne) {
  MemoryModel model;
  model.Record(/*load=*/1, /*share=*/0.11, /*ending_cost=*/0);
  EXPECT_FALSE(model.Fits(2, 1));
  model.Record(1, 0.61, 1);
  EXPECT_TRUE(model.Fits(3, 1));
  EXPECT_FALSE(model.Fits(4, 1));
  EXPECT_FALSE(model.Fits(3, 2));

  model.RecordExhaustion(3);
  EXPECT_FALSE(model.Fits(3, 1));
  for (int job = 0; job < 100; ++job) model.Record(1, 0.61, 1);
  EXPECT_TRUE(model.Fits(3, 1));
}

TEST_F(SchedulerTest, MemoryThatWorkersHoldKeepsAJobOutUntilItIsFreed) {
  scheduler.OnGroupUp(0);
  Submit({1, 2});
  Take();
  scheduler.OnPlanDone(0, {.memory_share = 0.05, .held_memory_share = 0.5}, now);
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{1}}));
  scheduler.OnPlanDone(0, {.memory_share = 0.05, .held_memory_share = 0.4}, now);
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, OneJobRunsUntilMemoryHasBeenMeasured) {
  scheduler.OnGroupUp(0);
  Submit({1, 2});
  EXPECT_EQ(Take().back().micro_batches, Batches({{1}}));
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, LoadThatRanOutOfMemoryIsNotTriedAgain) {
  Start({});
  Submit({1, 2, 3});
  Take();
  Restart(Fault::kOutOfMemory);
  Take();
  Deliver(1);
  for (const JobId request : {2, 3}) scheduler.Remove(request);
  Submit({4, 5, 6});
  EXPECT_EQ(Next().micro_batches, Batches({{4, 5}}));
}

TEST_F(SchedulerTest, CancellingIsARemovalInALaterPlanForJobsThatWorkersHold) {
  Start({.max_batch = 3});
  Submit({1, 2});
  Take();
  Submit({3, 4});  // 3 has a group but no plan yet, and 4 is queued.
  Take();
  scheduler.OnProgress(2, 2, 2);
  for (const JobId job : {1, 2, 3, 4}) scheduler.Remove(job);
  const Plan plan = Next();
  EXPECT_THAT(plan.removals, ElementsAre(1));
  EXPECT_THAT(plan.micro_batches, IsEmpty());
  EXPECT_EQ(scheduler.queued() + scheduler.running(), 0);
  scheduler.OnPlanDone(0, {}, now);
  EXPECT_THAT(Take(), IsEmpty());
}

TEST_F(SchedulerTest, ReplicasShareTheQueueLeastLoadedFirst) {
  Start({.groups = 2});
  Submit({1}, Work(1000));
  Take();
  Submit({2, 3}, Work(100));
  const Plan plan = Take().at(0);
  EXPECT_EQ(plan.group, 1);
  EXPECT_EQ(plan.micro_batches, Batches({{2, 3}}));
}

TEST_F(SchedulerTest, AfterAFailureJobsAreReplayedAloneAndOnlyASecondOneBlames) {
  Start({.max_batch = 2});
  Submit({1, 2}, Work(2));
  Take();
  scheduler.OnProgress(2, 2, 2);  // But its image has not come.
  now += absl::Seconds(10);
  EXPECT_EQ(scheduler.OnGroupDown(0, Fault::kError, now), std::nullopt);
  EXPECT_THAT(Take(), IsEmpty());

  now += absl::Seconds(2);
  scheduler.OnGroupUp(0);
  const Plan replay = Take().at(0);
  ASSERT_THAT(replay.admissions, ElementsAre(Admits(1)));
  EXPECT_EQ(replay.admissions[0].waited, absl::Seconds(2));
  EXPECT_EQ(scheduler.OnGroupDown(0, Fault::kError, now), 1);
  scheduler.Remove(1);

  scheduler.OnGroupUp(0);
  EXPECT_THAT(Take().at(0).admissions, ElementsAre(Admits(2)));
  Submit({3}, Work(2));
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_THAT(scheduler.WaitingRequests(), ElementsAre(3));
  Deliver(2);
  EXPECT_THAT(Next().admissions, ElementsAre(Admits(3)));
}

TEST_F(SchedulerTest, ReplayAloneWaitsOutTheLastPlansOfACancelledJob) {
  Start({});
  Submit({1, 2});
  Take();
  scheduler.OnGroupDown(0, Fault::kOutOfMemory, now);
  scheduler.OnGroupUp(0);
  Take();
  scheduler.Remove(1);
  EXPECT_THAT(Next().admissions, IsEmpty());
  EXPECT_EQ(scheduler.OnGroupDown(0, Fault::kOutOfMemory, now), std::nullopt);
}

TEST_F(SchedulerTest, FaultsThatMayComeFromOutsideMustRecurToBlame) {
  Start({});
  Submit({1, 2});
  for (int fault = 0; fault <= Scheduler::kUnexplainedFaults; ++fault) {
    EXPECT_EQ(Take().at(0).micro_batches, fault < 2 ? Batches({{1, 2}}) : Batches({{1}}));
    EXPECT_EQ(scheduler.OnGroupDown(0, Fault::kUnexplained, now), std::nullopt);
    scheduler.OnGroupUp(0);
  }
  Take();
  EXPECT_EQ(scheduler.OnGroupDown(0, Fault::kUnexplained, now), 1);
}

TEST_F(SchedulerTest, ReplayGoesToAReplicaThatIsUp) {
  Start({.groups = 2});
  Submit({1});
  ASSERT_EQ(Take().at(0).group, 0);
  scheduler.OnGroupDown(0, Fault::kUnexplained, now);
  const Plan plan = Take().at(0);
  EXPECT_EQ(plan.group, 1);
  EXPECT_THAT(plan.admissions, ElementsAre(Admits(1)));
}

// By the measure of the small jobs, the large one fits beside nothing.
constexpr double kSmallShare = 0.06;
SchedulingInfo Large(Priority priority = Priority::kHigh) { return Work(20, 256, priority); }

TEST_F(SchedulerTest, LargeJobThatWaitsLetsSmallOnesByAndWaitsAboutTwiceAsLongAtMost) {
  for (const Priority running : {Priority::kLow, Priority::kNormal, Priority::kHigh}) {
    Start({}, kSmallShare);
    Submit({1}, Work(2000, 1, running));
    Take();
    Submit({2}, Large());
    JobId small = 2;
    int plans = 0;
    int longest_gap = 0;
    // A flood, of a size that shares no batch with the running job.
    for (int gap = 0; plans < 10'000; ++plans) {
      if (scheduler.WaitingRequests().size() < 2) Submit({++small}, Work(10, 1.5));
      const Plan plan = Next();
      if (!plan.admissions.empty() && plan.admissions[0].job == 2) break;
      gap = plan.admissions.empty() ? gap + 1 : 0;
      // Beside a high job, a normal batch's steps come seldom, but they come.
      longest_gap = std::max(longest_gap, gap);
    }
    EXPECT_LT(longest_gap, running == Priority::kHigh ? 1500 : 100);
    EXPECT_GT(small, 10);
    // What they could not use in time, they do not get once the running job has ended.
    EXPECT_EQ(small > 100, running != Priority::kHigh) << small;
    EXPECT_LE(plans, 2 * 2000 + 20 * 256 / 16);
  }
}

TEST_F(SchedulerTest, LongJobDoesNotPassALargeOneThatItWouldHoldUp) {
  Start({}, kSmallShare);
  Submit({1}, Work(500));
  Take();
  Submit({2}, Large());
  Submit({3}, Work(400));
  Submit({4}, Work(20));
  EXPECT_EQ(StepsIn(499), (std::map<JobId, int>{{1, 498}, {2, 1}, {4, 20}}));
}

TEST_F(SchedulerTest, SmallJobGoesBetweenLargeOnesOfAHigherPriority) {
  Start({}, /*share_per_cost=*/0.95);
  Submit({1, 2, 3}, Large());
  Take();
  Submit({4}, Work(20));
  EXPECT_EQ(StepsIn(39), (std::map<JobId, int>{{1, 18}, {2, 1}, {4, 20}}));
}

TEST_F(SchedulerTest, OnlyTheLargestJobIsSuspectedOfExhaustingMemoryAndTheInnocentGoFirst) {
  Start({});
  Submit({1}, Work(20, 256));
  Submit({2, 3}, Work(2));
  Take();
  ASSERT_EQ(StepsIn(1), (std::map<JobId, int>{{1, 1}}));
  Submit({4}, Work(10'000, 1, Priority::kLow));
  EXPECT_EQ(Restart(Fault::kOutOfMemory), std::nullopt);
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{2, 3}}));
  for (const JobId job : {2, 3}) Deliver(job);
  EXPECT_EQ(StepsIn(5), (std::map<JobId, int>{{4, 5}}));

  // The suspect waits for 4, and keeps no small job out meanwhile.
  Submit({5}, Work(3));
  EXPECT_EQ(StepsIn(3), (std::map<JobId, int>{{5, 3}}));
  Deliver(5);
  scheduler.Remove(4);
  EXPECT_THAT(Next().removals, ElementsAre(4));
  for (int plan = 0; plan < 2; ++plan) scheduler.OnPlanDone(0, {}, now);
  EXPECT_THAT(Take().at(0).admissions, ElementsAre(Admits(1)));
  EXPECT_EQ(Restart(Fault::kOutOfMemory), 1);
}

TEST_F(SchedulerTest, JobsOfASizeThatRanOutOfMemoryFailOnceEachAndAfterTheOthers) {
  Start({}, kSmallShare);
  Submit({1, 2, 3, 4, 5}, Work(1, 256, Priority::kHigh));
  Take();
  EXPECT_EQ(Restart(Fault::kOutOfMemory), std::nullopt);
  for (const JobId large : {1, 2, 3, 4, 5}) {
    const JobId small = 10 + large;
    Submit({small}, Work(1, 2, Priority::kLow));
    EXPECT_EQ(Take().at(0).micro_batches, Batches({{small}}));
    Deliver(small);
    EXPECT_EQ(Next().micro_batches, Batches({{large}}));
    EXPECT_EQ(Restart(Fault::kOutOfMemory), large);
  }
}

TEST_F(SchedulerTest, SuspectIsNotPassedForEverByJobsThatBringTheGroupDown) {
  Start({.max_batch = 1});
  SchedulingInfo many = Work();
  many.count = 5;
  Submit({1}, many);
  Take();
  Submit({10, 11});
  EXPECT_EQ(Restart(Fault::kError), std::nullopt);
  // Not the suspect's next job, which is no more innocent than it.
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{10}}));
  EXPECT_EQ(Restart(Fault::kError), std::nullopt);
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{1}}));
}

TEST_F(SchedulerTest, KeysTakeTurnsWhateverTheirBacklog) {
  Start({.max_batch = 1});
  for (JobId request = 1; request <= 200; ++request) Submit({request}, From("busy"));
  Take();
  StepsIn(50);
  Submit({1001, 1002}, From("other"));
  EXPECT_THAT(scheduler.WaitingRequests(5), ElementsAre(54, 1001, 55, 1002, 56));
  EXPECT_EQ(scheduler.PositionOf(1002), 4);
  EXPECT_EQ(scheduler.PositionOf(200), 149);
  EXPECT_EQ(StepsIn(5), (std::map<JobId, int>{{53, 1}, {54, 1}, {55, 1}, {1001, 1}, {1002, 1}}));

  // Nor do visits add up to a debt that a newcomer would have to wait out.
  for (JobId visitor = 1003; visitor < 1040; ++visitor) {
    Submit({visitor}, From("other"));
    EXPECT_LE(scheduler.PositionOf(visitor), 2);
    StepsIn(3);
  }
}

TEST_F(SchedulerTest, KeysGetEqualWorkAndNotEqualNumbersOfJobs) {
  for (JobId request = 1; request <= 20; ++request) Submit({request}, From("short", Work(10)));
  Submit({21, 22}, From("long", Work(35)));
  EXPECT_THAT(scheduler.WaitingRequests(9), ElementsAre(1, 2, 3, 21, 4, 5, 6, 7, 22));
}

TEST_F(SchedulerTest, TicksTellEveryPlaceInTurnAndAFewHundredAtOnce) {
  constexpr JobId kRequests = 5000;
  for (JobId request = 1; request <= kRequests; ++request) Submit({request});
  scheduler.Remove(1);
  QueuePositions positions;
  std::map<JobId, int> told;
  for (size_t tick = 0; tick < kRequests / QueuePositions::kSlice; ++tick) {
    const std::map<JobId, int> news = positions.Tick(scheduler);
    EXPECT_LE(news.size(), 2 * QueuePositions::kSlice);
    EXPECT_TRUE(news.contains(2));
    told.insert(news.begin(), news.end());
  }
  EXPECT_EQ(told.size(), kRequests - 1);
  for (const auto& [request, position] : told) ASSERT_EQ(position, request - 1);
}

}  // namespace
}  // namespace tessera::server
