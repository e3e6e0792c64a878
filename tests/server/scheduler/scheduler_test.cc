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

BatchKeys Always(const char* key) {
  return [key](int) { return key; };
}

class SchedulerTest : public ::testing::Test {
 protected:
  void Start(const Scheduler::Options& options) {
    scheduler = Scheduler(options);
    for (int group = 0; group < options.groups; ++group) scheduler.OnGroupUp(group);
  }
  void Submit(std::initializer_list<JobId> jobs, const BatchKeys& keys = Always("small")) {
    for (const JobId job : jobs) scheduler.Submit(job, keys, now);
  }
  std::vector<Plan> Take() { return scheduler.TakePlans(now); }
  // Completes a plan of group 0, and returns the one that takes its place.
  Plan Next() {
    scheduler.OnPlanDone(0);
    const std::vector<Plan> plans = Take();
    EXPECT_THAT(plans, SizeIs(1));
    return plans.at(0);
  }

  absl::Time now = absl::FromUnixSeconds(1000);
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

TEST_F(SchedulerTest, JobsJoinARunningBatchOfTheirKey) {
  Start({});
  Submit({1});
  Take();
  Submit({2}, Always("wide"));
  Submit({3});
  EXPECT_EQ(Next().micro_batches, Batches({{1, 3}, {2}}));
}

TEST_F(SchedulerTest, KeyChangesAtTheGivenStep) {
  Start({});
  const BatchKeys keys = [](int step) { return step < 2 ? "a: warm-up" : "b: displaced"; };
  Submit({1}, keys);
  Take();
  Submit({2}, keys);
  EXPECT_EQ(Next().micro_batches, Batches({{2}, {1}}));
  EXPECT_EQ(Next().micro_batches, Batches({{2}, {1}}));
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2}}));
}

TEST_F(SchedulerTest, EveryPipelineStageGetsAMicroBatch) {
  Start({.stages = 2, .micro_batches = 2, .max_batch = 2});
  Submit({1, 2});
  EXPECT_EQ(Take()[0].micro_batches, Batches({{1}, {2}}));
  Submit({3, 4, 5});
  EXPECT_EQ(Next().micro_batches, Batches({{1, 2}, {3, 4}}));
  EXPECT_EQ(scheduler.queued(), 1);
}

TEST_F(SchedulerTest, QueuedJobTakesThePlaceOfAFinishedOneAndReportsItsWait) {
  Start({.max_batch = 1});
  Submit({1, 2});
  EXPECT_EQ(Take()[0].admissions.at(0).waited, absl::ZeroDuration());
  now += absl::Milliseconds(1500);
  scheduler.OnLastStep(1);
  const Plan plan = Next();
  ASSERT_THAT(plan.admissions, ElementsAre(Admits(2)));
  EXPECT_EQ(plan.admissions[0].waited, absl::Milliseconds(1500));
  EXPECT_EQ(plan.micro_batches, Batches({{2}}));
}

TEST_F(SchedulerTest, CancellingIsARemovalInALaterPlanForJobsThatWorkersHold) {
  Start({.max_batch = 3});
  Submit({1, 2});
  Take();
  Submit({3, 4});  // 3 has a group but no plan yet, and 4 is queued.
  Take();
  scheduler.OnLastStep(2);
  for (const JobId job : {1, 2, 3, 4}) scheduler.Remove(job);
  const Plan plan = Next();
  EXPECT_THAT(plan.removals, ElementsAre(1));
  EXPECT_THAT(plan.micro_batches, IsEmpty());
  EXPECT_EQ(scheduler.queued() + scheduler.running(), 0);
  scheduler.OnPlanDone(0);
  EXPECT_THAT(Take(), IsEmpty());
}

TEST_F(SchedulerTest, ReplicasShareTheQueueLeastLoadedFirst) {
  Start({.groups = 2});
  Submit({1, 2, 3});
  const std::vector<Plan> plans = Take();
  EXPECT_EQ(plans.front().micro_batches, Batches({{1, 3}}));
  EXPECT_EQ(plans.back().group, 1);
  EXPECT_EQ(plans.back().micro_batches, Batches({{2}}));
}

TEST_F(SchedulerTest, AfterAFailureJobsAreReplayedAloneAndOnlyASecondOneBlames) {
  Start({.max_batch = 2});
  Submit({1, 2, 3});
  Take();
  scheduler.OnLastStep(2);  // But its picture has not come.
  now += absl::Seconds(10);
  EXPECT_THAT(scheduler.OnGroupDown(0, now), IsEmpty());
  EXPECT_THAT(Take(), IsEmpty());

  now += absl::Seconds(2);
  scheduler.OnGroupUp(0);
  const Plan replay = Take().at(0);
  ASSERT_THAT(replay.admissions, ElementsAre(Admits(1)));
  EXPECT_EQ(replay.admissions[0].waited, absl::Seconds(2));
  EXPECT_THAT(scheduler.OnGroupDown(0, now), ElementsAre(1));

  scheduler.OnGroupUp(0);
  EXPECT_THAT(Take().at(0).admissions, ElementsAre(Admits(2)));
  scheduler.OnLastStep(2);
  scheduler.Remove(2);
  EXPECT_THAT(Next().admissions, ElementsAre(Admits(3)));
}

}  // namespace
}  // namespace tessera::server
