// Elastic groups whose ranks are threads, with a stand-in for CUDA graphs.
#include <algorithm>
#include <cmath>
#include <mutex>

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/no_reports.h"
#include "worker/comm/tensor_lists.h"
#include "worker/engine/guarded.h"
#include "worker/engine/loaded_model.h"
#include "worker/engine/sample_spec.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kTeamRoomBytes = int64_t{1} << 40;
constexpr Team kFourInBranches = {0, 4, 2};
constexpr Team kFourInBands = {0, 4, 1};
constexpr Team kFirstPair = {0, 2, 1};
constexpr Team kSecondPair = {2, 2, 1};
constexpr Team kSecondPairInBranches = {2, 2, 2};
constexpr Team Alone(int rank) { return {rank, 1, 1}; }

// Its graphs run their work again.
class TeamDevice final : public engine::Device {
 public:
  explicit TeamDevice(comm::Connector connect) : connect_(std::move(connect)) {}

  at::Device id() const override { return at::kCPU; }
  engine::MarkerPtr Mark() override { return std::make_shared<Reached>(); }
  engine::Memory memory() const override { return {}; }
  comm::Connector Connect(const comm::Rendezvous& /*rendezvous*/) const override {
    return [this](const std::string& name, int rank, int size) {
      ++communicators;
      return connect_(name, rank, size);
    };
  }
  engine::Recorder recorder() override {
    return [this](const auto& warm_up, const std::function<void()>& work,
                  engine::ScratchPool& pool) -> std::function<void()> {
      warm_up();
      ++recordings;
      pool.bytes = scratch_bytes;
      return work;
    };
  }
  void ReleaseCaches() override {}

  mutable int communicators = 0;
  int recordings = 0;
  int64_t scratch_bytes = 0;

 protected:
  int64_t AvailableBytes() const override { return kTeamRoomBytes; }
  int64_t TakePeakBytes() override { return 0; }

 private:
  struct Reached final : engine::Marker {
    double AwaitSecondsSince(const Marker& /*earlier*/) const override { return 0; }
  };

  comm::Connector connect_;
};

const tasks::ModelSpec& TeamModel() {
  static const tasks::ModelSpec kModel = tasks::OpenModel({kPostcard});
  return kModel;
}

struct TeamRank {
  TeamRank(const engine::Setup& setup, const comm::Connector& connect,
           const engine::StepLoop::Sinks& sinks)
      : device(connect),
        teams(setup, device, timeline, reporter),
        model(setup, TeamModel(), teams, {.sinks = sinks}) {
    device.FinishLoading();
    model.SetRoom(teams.LeastOf(device.free_bytes()));
    device.recordings = 0;
  }

  TeamDevice device;
  engine::MarkerTimeline timeline{device};
  NoReports reporter;
  engine::RankTeams teams;
  engine::LoadedModel model;
  std::vector<engine::PlanDone> reports;
};

// Plans as the coordinator does, and has each rank take its own plans at its own pace.
class ElasticGroup {
 public:
  // Each rank has a LoRA folder of its own, as on several hosts.
  explicit ElasticGroup(const Mesh& mesh, const std::vector<std::string>& lora_dirs = {})
      : layout_({.mesh = mesh, .elastic = mesh.size() > 1}), ranks_(mesh.size()) {
    const comm::Connector connect = comm::InProcessConnector();
    const auto keep = [this](const engine::Frames& frames) {
      const std::lock_guard lock(mutex_);
      EXPECT_TRUE(images_.try_emplace({frames.job, frames.preview_steps}, frames.rgb).second);
    };
    OnAll([&](int rank) {
      engine::Setup setup = {.rank = rank, .files = {kPostcard}, .layout = layout_};
      if (!lora_dirs.empty()) setup.files.lora_dir = lora_dirs[rank];
      ranks_[rank] = std::make_unique<TeamRank>(setup, connect, engine::StepLoop::Sinks{keep});
    });
  }

  // Plans a step of the job, which is admitted or moved there if need be.
  void Step(engine::JobId job, const JobSpec& spec, const Team& team, bool takes_step = true) {
    engine::Plan plan = {.sequence = ++sequence_, .team = IndexOf(team)};
    if (takes_step) plan.micro_batches = {{job}};
    engine::Admission admission = {job, std::make_shared<JobSpec>(spec)};
    if (!spec.generate().loras().empty()) admission.lora_hold.request = job;
    const auto [place, is_new] = places_.try_emplace(job, plan.team);
    if (is_new) plan.admissions = {admission};
    if (place->second != plan.team)
      plan.moves = {{admission, std::exchange(place->second, plan.team)}};
    plans_.push_back(plan);
  }

  void Steps(engine::JobId job, const JobSpec& spec, const std::vector<Team>& teams) {
    for (const Team& team : teams) Step(job, spec, team);
  }

  void Remove(engine::JobId job) {
    plans_.push_back({.sequence = ++sequence_, .removals = {job}, .team = places_.at(job)});
  }

  // Returns the bytes that each rank has sent for moves.
  std::vector<int64_t> Run() {
    std::vector<int64_t> moved(ranks_.size());
    OnAll([&](int index) {
      TeamRank& own = rank(index);
      for (const engine::Plan& plan : plans_) {
        if (!own.teams.Has(plan.team) &&
            (plan.moves.empty() || !own.teams.Has(plan.moves[0].from_team))) {
          continue;
        }
        own.teams.BeginPlan(plan);
        const auto issued = own.model.runner().Issue(plan);
        EXPECT_EQ(issued.has_value(), own.teams.Has(plan.team));
        if (issued) own.reports.push_back(issued->report);
      }
      for (const engine::Traffic& traffic : own.teams.TakeTraffic())
        moved[index] += traffic.mode == "move" ? traffic.bytes : 0;
    });
    plans_.clear();
    return moved;
  }

  void OnAll(const std::function<void(int)>& work) {
    RunOnThreads(layout_.mesh.size(), [&](int rank) {
      EXPECT_EQ(engine::Guarded([&] { work(rank); }), absl::OkStatus());
    });
  }

  TeamRank& rank(int index) { return *ranks_.at(index); }
  size_t image_count() const { return images_.size(); }
  at::Tensor Image(engine::JobId job, int preview_steps = 0) const {
    return images_.at({job, preview_steps}).to(at::kFloat);
  }
  bool HasJobs() const {
    return std::ranges::any_of(ranks_, [](const auto& rank) {
      return std::ranges::any_of(rank->teams.all(), &engine::RankTeam::has_jobs);
    });
  }
  // On each rank, since the last call.
  std::vector<int> TakeRecordings() {
    std::vector<int> counts(ranks_.size());
    for (size_t i = 0; i < ranks_.size(); ++i)
      counts[i] = std::exchange(ranks_[i]->device.recordings, 0);
    return counts;
  }

 private:
  int IndexOf(const Team& team) const {
    const std::vector<Team> teams = TeamsOf(layout_);
    const auto found = std::ranges::find_if(teams, [&](const Team& other) {
      return other.first == team.first && other.shape() == team.shape();
    });
    return static_cast<int>(found - teams.begin());
  }

  Layout layout_;
  std::vector<std::unique_ptr<TeamRank>> ranks_;
  uint64_t sequence_ = 0;
  std::vector<engine::Plan> plans_;
  std::map<engine::JobId, int> places_;
  std::mutex mutex_;
  std::map<std::pair<engine::JobId, int>, at::Tensor> images_;
};

JobSpec TeamSpec(int steps, const std::function<void(v1::GenerateRequest&)>& change = nullptr) {
  v1::GenerateRequest request =
      engine::SampleSpec(TeamModel().info, {.steps = steps, .size = Extent{64, 32}, .guidance = 3})
          .generate();
  if (change) change(request);
  return ResolveRequest(request, TeamModel().info);
}

// Of job 1 on a fixed layout of one rank.
std::unique_ptr<ElasticGroup> RunAlone(const JobSpec& spec, int steps,
                                       const std::vector<std::string>& lora_dirs = {}) {
  auto group = std::make_unique<ElasticGroup>(Mesh(), lora_dirs);
  group->Steps(1, spec, std::vector(steps, Alone(0)));
  group->Run();
  return group;
}

// Sums in another order may round a byte the other way.
::testing::AssertionResult IsSameImage(const at::Tensor& image, const at::Tensor& expected) {
  return IsClose(image, expected, 1.5 / expected.max().item<double>());
}

void WriteTeamLora(const ScratchFolder& folder, double value) {
  const std::string layer = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_v";
  const at::Tensor wave = at::arange(96, at::kFloat).sin();
  weights::WriteSafetensors(folder / "style.safetensors",
                            {{layer + ".lora_A.weight", wave.view({1, 96}) * value},
                             {layer + ".lora_B.weight", wave.view({96, 1}) * value}},
                            {});
}

JobSpec TeamSpecWithLora(int steps) {
  return TeamSpec(steps, [](auto& request) { request.add_loras()->set_name("style"); });
}

TEST(Moves, TensorsOfAnyKindTravel) {
  const comm::Connector connect = comm::InProcessConnector();
  const std::vector<at::Tensor> sent = {at::Tensor(), at::randn({2, 3}).t(), at::empty({0, 4}),
                                        at::scalar_tensor(7, at::kByte), at::Tensor()};
  RunOnThreads(3, [&](int rank) {
    const auto ranks = connect("lists", rank, 3);
    if (rank == 1) return comm::SendTensors(*ranks, {0, 2}, sent, at::kCPU, "");
    const std::vector<at::Tensor> got = comm::ReceiveTensors(*ranks, 1, at::kCPU);
    ASSERT_EQ(got.size(), sent.size());
    for (size_t i = 0; i < sent.size(); ++i) {
      ASSERT_EQ(got[i].defined(), sent[i].defined());
      EXPECT_TRUE(!sent[i].defined() ||
                  (got[i].dtype() == sent[i].dtype() && got[i].equal(sent[i])));
    }
  });
}

TEST(Moves, AJobGivesOneRanksImageWhereverItGoes) {
  // This sampler has a history and draws noise in each step.
  const JobSpec spec = TeamSpec(7, [](auto& request) { request.set_scheduler("dpmpp-2m-sde"); });
  const JobSpec unguided = TeamSpec(4, [](auto& request) { request.set_guidance(1); });
  const at::Tensor image = RunAlone(spec, 7)->Image(1);
  const at::Tensor unguided_image = RunAlone(unguided, 4)->Image(1);
  for (const Mesh mesh : {Mesh{.cfg = 2, .patch = 2}, Mesh{.sequence = 4}}) {
    ElasticGroup group(mesh);
    const std::vector<Team> first = {Alone(3),    kFourInBranches, kFourInBands,         kFirstPair,
                                     kSecondPair, Alone(0),        kSecondPairInBranches};
    const std::vector<Team> second = {kSecondPairInBranches, Alone(1), kFourInBranches, Alone(2)};
    for (size_t step = 0; step < first.size(); ++step) {
      group.Step(1, spec, first[step]);
      if (step < second.size()) group.Step(2, unguided, second[step]);
    }
    group.Run();
    EXPECT_TRUE(IsSameImage(group.Image(1), image)) << mesh.ToString();
    EXPECT_TRUE(IsSameImage(group.Image(2), unguided_image)) << mesh.ToString();
    EXPECT_FALSE(group.HasJobs());
    EXPECT_EQ(group.rank(0).device.communicators, 1);
  }
}

TEST(Moves, OnlyRanksThatLackTheJobAreSentIt) {
  const JobSpec spec = TeamSpec(5);
  ElasticGroup group({.patch = 4});
  group.Steps(1, spec, {kFourInBands, kFourInBranches, Alone(2)});
  EXPECT_THAT(group.Run(), ElementsAre(0, 0, 0, 0));
  group.Step(1, spec, kSecondPair);
  const std::vector<int64_t> widened = group.Run();
  EXPECT_THAT(widened, ElementsAre(0, 0, ::testing::Gt(0), 0));
  group.Step(1, spec, kFirstPair);
  EXPECT_THAT(group.Run(), ElementsAre(0, 0, 2 * widened[2], 0));
}

TEST(Moves, PhasesPreviewsAndWarningsGoAlong) {
  const JobSpec spec = TeamSpec(2, [](auto& request) {
    request.set_hires_width(48);
    request.set_hires_height(96);
    request.set_preview_interval(1);
    request.set_guidance(1);
    request.set_negative_prompt("has no effect");
  });
  const auto alone = RunAlone(spec, 4);
  ElasticGroup group({.patch = 2});
  group.Step(1, spec, Alone(1), /*takes_step=*/false);
  group.Steps(1, spec, {Alone(0), Alone(1), kFirstPair, Alone(0)});
  group.Run();
  EXPECT_EQ(group.image_count(), 4);
  for (int steps = 0; steps < 4; ++steps)
    EXPECT_TRUE(IsSameImage(group.Image(1, steps), alone->Image(1, steps))) << steps;
  std::vector<int> warned_at;
  for (const int rank : {0, 1}) {
    for (const engine::PlanDone& report : group.rank(rank).reports) {
      for (const engine::JobProgress& progress : report.progress)
        warned_at.insert(warned_at.end(), progress.warnings.size(), progress.completed_steps);
    }
  }
  EXPECT_THAT(warned_at, ElementsAre(1));
}

TEST(Moves, ARefusalOrARemovalLeavesTheRanksInStep) {
  const ScratchFolder one;
  const ScratchFolder other;
  WriteTeamLora(one, 0.3);
  WriteTeamLora(other, 0.4);
  ElasticGroup group({.patch = 2}, {one.path(), other.path()});
  group.Steps(1, TeamSpecWithLora(3), {Alone(0), kFirstPair});
  group.Run();
  for (const int rank : {0, 1})
    EXPECT_THAT(group.rank(rank).reports.back().aborted, ElementsAre(1));

  const JobSpec spec = TeamSpec(2);
  group.Step(2, spec, Alone(1));
  group.Remove(2);
  group.Step(2, spec, kFirstPair);
  group.Steps(3, spec, {Alone(0), kFirstPair});
  group.Run();
  EXPECT_EQ(group.image_count(), 1);
  EXPECT_TRUE(IsSameImage(group.Image(3), RunAlone(spec, 2)->Image(1)));
  EXPECT_FALSE(group.HasJobs());
}

TEST(Teams, KeepTheirGraphsUntilOneRankNeedsTheMemory) {
  const JobSpec spec = TeamSpec(2);
  ElasticGroup group({.patch = 2});
  group.OnAll([&](int rank) { group.rank(rank).model.runner().WarmUp(spec); });
  EXPECT_EQ(group.image_count(), 0);
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(3, 3));
  group.Steps(1, spec, {kFirstPair, Alone(0)});
  group.Steps(2, spec, {Alone(1), kFirstPair});
  group.Run();
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(0, 0));

  // On the first rank alone, the pair's next graph is more than other teams may keep.
  const JobSpec wider = TeamSpec(2, [](auto& request) { request.set_width(48); });
  group.rank(0).device.scratch_bytes = kTeamRoomBytes / 3;
  group.Steps(3, wider, {kFirstPair, kFirstPair});
  group.Steps(4, spec, {Alone(0), Alone(0)});
  group.Run();
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(1, 1));
  EXPECT_LT(group.rank(0).reports.back().held_memory_share, 0.01);
  group.Steps(5, wider, {kFirstPair, kFirstPair});
  group.Run();
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(1, 1));
  EXPECT_TRUE(IsSameImage(group.Image(5), group.Image(3)));
}

TEST(Teams, AgreeOnLorasThatOneRankHasLetGo) {
  const ScratchFolder folder;
  WriteTeamLora(folder, 0.5);
  const JobSpec spec = TeamSpecWithLora(2);
  const at::Tensor image = RunAlone(spec, 2, {folder.path()})->Image(1);
  ASSERT_FALSE(IsSameImage(image, RunAlone(TeamSpec(2), 2)->Image(1)));

  ElasticGroup group({.patch = 2}, {folder.path(), folder.path()});
  group.Steps(1, spec, {kFirstPair, Alone(0)});
  group.Steps(2, spec, {Alone(0), kFirstPair});
  group.Run();
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(2, 1));
  // Those are two more teams for the first rank, but only one for the second.
  group.Steps(3, spec, {Alone(0), {0, 2, 2}});
  group.Run();
  group.TakeRecordings();
  group.Steps(4, spec, {kFirstPair, kFirstPair});
  group.Run();
  EXPECT_THAT(group.TakeRecordings(), ElementsAre(1, 1));
  for (const int job : {1, 2, 3, 4}) EXPECT_TRUE(IsSameImage(group.Image(job), image)) << job;
}

}  // namespace
}  // namespace tessera::testing
