#include "server/scheduler/scheduler.h"

#include <gmock/gmock.h>

namespace tessera::server {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using Batches = std::vector<std::vector<JobId>>;

auto Admits(JobId job) { return Field(&Plan::Admission::job, job); }

// Jobs of one cost share a key.
Demand Work(int steps = 1000, double cost = 1, Priority priority = Priority::kNormal) {
  return {.keys = [cost](int) { return std::to_string(cost); },
          .steps = steps,
          .step_cost = cost,
          .priority = priority};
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
    for (const Plan& plan : Take()) scheduler.OnPlanDone(plan.group, share_per_cost);
    for (int group = 0; group < options.groups; ++group) {
      scheduler.OnProgress(900 + group, 2, 2);
      scheduler.Remove(900 + group);
    }
  }
  void Submit(std::initializer_list<JobId> requests, const Demand& demand = Work()) {
    for (const JobId request : requests) scheduler.Submit(request, demand, now);
  }
  std::vector<Plan> Take() { return scheduler.TakePlans(now); }
  // Completes a plan of group 0, and returns the one that takes its place.
  Plan Next() {
    scheduler.OnPlanDone(0, memory_share);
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
  Demand demand = Work();
  demand.keys = [](int step) { return step < 2 ? "warm-up" : "displaced"; };
  Submit({1}, demand);
  Take();
  Submit({2}, demand);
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

TEST_F(SchedulerTest, ShortJobPassesALongOneThatHoldsTheOnlySeat) {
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

TEST_F(SchedulerTest, RequestForManyPicturesTakesTurnsWithOthers) {
  Start({.max_batch = 1});
  Demand many = Work(1);
  many.count = 64;
  Submit({1}, many);
  Take();
  Submit({100}, Work(1));
  EXPECT_EQ(StepsIn(4).count(100), 1);
}

TEST_F(SchedulerTest, PausedRequestStartsNoMoreAndTakesNoRoomInTheQueue) {
  Start({.max_batch = 1});
  Demand many = Work();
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
  Demand long_text = Work();
  long_text.held = 100;
  Submit({1, 2, 3}, long_text);
  EXPECT_EQ(Take()[0].micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, OldBacklogGetsOneSeatAndThenTheMemoryGoesToAHigherPriority) {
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
  scheduler.OnPlanDone(0, /*memory_share=*/0.05, /*held_memory_share=*/0.5);
  EXPECT_EQ(Take().at(0).micro_batches, Batches({{1}}));
  scheduler.OnPlanDone(0, 0.05, 0.4);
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
  scheduler.OnGroupDown(0, Fault::kOutOfMemory, now);
  for (const JobId request : {1, 2, 3}) scheduler.Remove(request);
  scheduler.OnGroupUp(0);
  Submit({4, 5, 6});
  EXPECT_EQ(Take()[0].micro_batches, Batches({{4, 5}}));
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
  scheduler.OnPlanDone(0, 0);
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
  Submit({1, 2, 3}, Work(2));
  Take();
  scheduler.OnProgress(2, 2, 2);  // But its picture has not come.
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
  scheduler.OnProgress(2, 2, 2);
  scheduler.OnDelivered(2);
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

}  // namespace
}  // namespace tessera::server
