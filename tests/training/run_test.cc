// A run's flags, its schedules and the rendezvous of its ranks.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/training/ranks/file_rendezvous.h"
#include "worker/training/ranks/launch.h"
#include "worker/training/trainer.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using training::Schedule;

auto ParseTraining(const std::string& flags, std::optional<int> launched_ranks = {}) {
  return training::ParseOptions(absl::StrSplit(flags, ' '), launched_ranks);
}

TEST(TrainingOptions, WorkersThatAreLeftOverMakeReplicas) {
  const training::Options listed = **ParseTraining("--synthetic --devices 0,1,1");
  EXPECT_EQ(listed.mesh.replica, 3);
  EXPECT_EQ(listed.batch, 6);
  EXPECT_EQ(listed.dtype, Dtype::kBf16);
  const training::Options launched = **ParseTraining("--synthetic --parallel pipeline=4", 8);
  EXPECT_EQ(launched.mesh.replica, 2);
  EXPECT_EQ(launched.micro_batches, 4);
}

TEST(TrainingOptions, RefusalsNameTheFlag) {
  for (const auto& [flags, message] : std::map<std::string, std::string>{
           {"--steps 5", "either --data or --synthetic"},
           {"--data d", "give --out"},
           {"--synthetic --lora-rnak 4", "did you mean --lora-rank"},
           {"--synthetic --learning-rate nan", "--learning-rate nan: must be a number"},
           {"--synthetic --compress-activations 3", "must be 2|4|8"},
           {"--synthetic --parallel tensor=2", "only replica=R and pipeline=P"},
           {"--synthetic --parallel sequence=2", "only replica=R and pipeline=P"},
           {"--synthetic --parallel pipeline=5", "up to 4"},
           {"--synthetic --parallel replica=2 --devices 0",
            "needs 2 workers, but --devices lists 1"},
           {"--synthetic --parallel replica=2 --micro-batches 2 --batch 3", "at least 4"},
           {"--synthetic --checkpoint-every 5", "--checkpoint"},
           {"--synthetic --checkpoint a --no-checkpoint", "either --checkpoint or"}}) {
    EXPECT_THAT(std::string(ParseTraining(flags).status().message()), HasSubstr(message));
  }
}

TEST(LearningRate, RisesAndThenFalls) {
  training::Options options = {.steps = 6, .learning_rate = 1, .warmup_steps = 2};
  const auto rates = [&](training::Decay decay) {
    options.decay = decay;
    std::vector<float> all;
    for (int step = 1; step <= 6; ++step) {
      all.push_back(static_cast<float>(training::LearningRateAt(options, step)));
    }
    return at::tensor(all);
  };
  EXPECT_TRUE(IsClose(rates(training::Decay::kNone), at::tensor({0.5, 1., 1., 1., 1., 1.})));
  EXPECT_TRUE(IsClose(rates(training::Decay::kLinear), at::tensor({0.5, 1., 1., 0.75, 0.5, 0.25})));
  EXPECT_TRUE(
      IsClose(rates(training::Decay::kCosine), at::tensor({0.5, 1., 1., 0.85355, 0.5, 0.14645})));
}

TEST(PipelineSchedule, LaterStagesHoldFewerMicroBatches) {
  const auto spelled = [](Schedule schedule, int stage) {
    std::string text;
    for (const auto [micro_batch, is_forward] : training::PassesOf(schedule, 4, stage, 3)) {
      text += static_cast<char>((is_forward ? 'A' : 'a') + micro_batch);
    }
    return text;
  };
  EXPECT_EQ(spelled(Schedule::kGpipe, 2), "ABCDabcd");
  EXPECT_EQ(spelled(Schedule::kOneForwardOneBackward, 0), "ABCaDbcd");
  EXPECT_EQ(spelled(Schedule::kOneForwardOneBackward, 2), "AaBbCcDd");
}

TEST(Launch, ABatchScriptIsOneProcessAndItsStepsAreMany) {
  Environment slurm = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}, {"SLURM_JOB_ID", "7"}};
  EXPECT_FALSE(training::JoinLaunch(slurm));
  slurm["SLURM_STEP_NUM_TASKS"] = "4";
  const training::Launch first = *training::JoinLaunch(slurm);
  EXPECT_EQ(first.ranks, 4);
  slurm["SLURM_STEP_ID"] = "1";
  EXPECT_NE(training::JoinLaunch(slurm)->RendezvousFolder("out"), first.RendezvousFolder("out"));
  EXPECT_THROW(training::JoinLaunch({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), std::runtime_error);
}

TEST(FileRendezvous, TakesNothingFromARunThatWasKilled) {
  const ScratchFolder scratch;
  for (const char* run : {"killed", "next"}) {
    RunOnThreads(2, [&](int rank) {
      // So that rank 1 finds the earlier run's welcome.
      if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
      training::FileRendezvous rendezvous(scratch / "meeting", rank, 2);
      EXPECT_EQ(rendezvous.ranks_on_this_host(), 2);
      rendezvous.store().Set("from/" + std::to_string(rank), run);
      EXPECT_EQ(rendezvous.store().Get("from/" + std::to_string(1 - rank)), run);
    });
  }
  EXPECT_EQ(std::filesystem::status(scratch / "meeting").permissions(),
            std::filesystem::perms::owner_all);
}

}  // namespace
}  // namespace tessera::testing
