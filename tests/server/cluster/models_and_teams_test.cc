#include <future>
#include <thread>

#include "server/cluster/cache_room.h"
#include "tests/server/cluster/fake_cluster.h"

namespace tessera::server::fake {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pair;
using ::testing::StartsWith;

constexpr const char* kEndlessRequest = "steps: 1000000000";

class ModelsTest : public ClusterTest {
 protected:
  std::map<std::string, v1::ModelState> States() {
    std::promise<v1::ModelList> list;
    processor->ListModels("", [&](const auto& reply) { list.set_value(reply.value()); });
    std::map<std::string, v1::ModelState> states;
    const v1::ModelList models = list.get_future().get();
    for (const v1::ModelStatus& model : models.models()) states[model.name()] = model.state();
    return states;
  }

  std::map<std::string, int> Reads() {
    return OnLoop([&] { return world.reads; });
  }

  void AwaitStep(const Client& client) {
    ASSERT_TRUE(Await([&] { return client.progress.completed_steps() > 0; }));
  }
};

TEST(CacheRoom, ASmallModelStaysIfALargeOneHasToGoAnyway) {
  const absl::Time now = absl::UnixEpoch();
  const std::vector<CachedModel> cached = {{1, 10, Eviction::kIdle, now},
                                           {2, 50, Eviction::kIdle, now + absl::Seconds(1)},
                                           {3, 40, Eviction::kDrain, now - absl::Seconds(1)}};
  EXPECT_EQ(FindCacheRoom(cached, 110, 10).eviction, Eviction::kNone);
  EXPECT_THAT(FindCacheRoom(cached, 100, 10).victims, ElementsAre(1));
  EXPECT_THAT(FindCacheRoom(cached, 100, 50).victims, ElementsAre(2));
  EXPECT_EQ(FindCacheRoom(cached, 100, 500).eviction, Eviction::kDrain);
  EXPECT_EQ(FindCacheRoom({}, 100, 500).eviction, Eviction::kNone);
}

TEST(ServedModel, ErrorsShowNoFolderOfItsFiles) {
  const ServedModel model = {
      .name = "a", .location = "/srv/our models/a.safetensors", .memory = MemoryLimit(Layout())};
  EXPECT_EQ(
      model.ErrorOf("/srv/our models/a.vae.safetensors does not fit /srv/our models/a.safetensors")
          .message(),
      "model a: a.vae.safetensors does not fit a.safetensors");
}

TEST_F(ModelsTest, TheLeastRecentlyUsedLeavesTheCache) {
  options.model_cache_bytes = 3 * kModelBytes;
  Start();
  for (const char* name : {"a", "b", "c"}) Write(name, name);
  for (const char* name : {"a", "b", "a", "c", "a"}) {
    const Client& client = Submit(name);
    EXPECT_EQ(WeightsOf(client), name);
    EXPECT_EQ(client.model, name);
  }
  EXPECT_THAT(Reads(), ElementsAre(Pair("a", 1), Pair("b", 1), Pair("c", 1)));
  EXPECT_THAT(
      States(),
      ElementsAre(Pair("a", v1::MODEL_STATE_ON_DEVICE), Pair("b", v1::MODEL_STATE_ON_DISK),
                  Pair("c", v1::MODEL_STATE_CACHED), Pair("first", v1::MODEL_STATE_CACHED)));
  EXPECT_EQ(Metric("model_cache_bytes"), 3 * kModelBytes);
  EXPECT_EQ(Metric(R"(model_swaps_total{model="a"})"), 3);
  EXPECT_EQ(Metric(R"(model_state{model="c",state="cached"})"), 1);
  EXPECT_EQ(Metric(R"(model_state{model="b")"), 0);
}

TEST_F(ModelsTest, NamedModelsAreReadAheadWhileThereIsRoom) {
  for (const char* name : {"a", "b"}) {
    Write(name, name);
    options.files.other_models[name] = PathOf(name);
  }
  Start();
  ASSERT_TRUE(Await([&] { return Metric("model_loads_total") == 1; }));
  EXPECT_EQ(WeightsOf(Submit("a")), "a");
  EXPECT_THAT(Reads(), ElementsAre(Pair("a", 1)));
}

TEST_F(ModelsTest, ABusyModelIsDrainedAfterItsTurnAndComesBack) {
  options.max_batch = 1;
  Start();
  for (const char* name : {"a", "b"}) Write(name, name);
  AwaitStep(Submit("a", "steps: 1000 count: 64"));
  const Client& busy = clients.back();
  for (int i = 0; i < 5; ++i) Submit("b");
  for (auto client = std::next(clients.begin()); client != clients.end(); ++client)
    EXPECT_EQ(WeightsOf(*client), "b");
  const size_t images = OnLoop([&] { return busy.images.size(); });
  EXPECT_TRUE(Await([&] { return busy.images.size() > images; }));
  EXPECT_THAT(Reads(), ElementsAre(Pair("a", 2), Pair("b", 1)));
}

TEST_F(ModelsTest, ReplicasShareOutTwoBusyModels) {
  options.layout.mesh.replica = 2;
  Start();
  for (const char* name : {"a", "b"}) Write(name, name);
  for (int i = 0; i < 20; ++i) Submit("a", "steps: 200 count: 64");
  ASSERT_TRUE(Await([&] { return world.reads["a"] == 2; }));
  EXPECT_EQ(WeightsOf(Submit("b", "steps: 200 count: 8")), "b");
  EXPECT_EQ(Reads().at("b"), 1);
}

TEST_F(ModelsTest, RequestsThatWaitForAModelHoldPlacesAndNobodyUp) {
  options.limits.queue = 101;
  Start();
  Write("slow", "hangs");
  for (int i = 0; i < 100; ++i) Submit("slow");
  ASSERT_TRUE(Await([&] { return Metric("queued_images") == 100; }));
  EXPECT_EQ(States().at("slow"), v1::MODEL_STATE_LOADING);
  EXPECT_EQ(WeightsOf(Submit("")), "default");
  EXPECT_THAT(WeightsOf(Submit("", "count: 2")), HasSubstr("100 jobs wait"));
  processor->Cancel(clients.front().outbox);
  EXPECT_EQ(Ending(clients.front()), absl::CancelledError());
  EXPECT_EQ(WeightsOf(Submit("first", "count: 2")), "default");
  OnLoop([&] { coordinator->Stop(); });
  EXPECT_TRUE(absl::IsUnavailable(Ending(*std::next(clients.begin()))));
}

TEST_F(ModelsTest, ADamagedModelFailsItsOwnRequestsUntilItIsMended) {
  Start();
  for (const std::string text : {"damaged", "short"}) {
    Write("a", text);
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(Ending(Submit("a")),
                absl::FailedPreconditionError("model a: a.safetensors is " + text));
    }
    EXPECT_EQ(States().at("a"), v1::MODEL_STATE_FAILED);
  }
  EXPECT_EQ(Metric(R"(model_loads_total{model="a",result="failed"})"), 2);
  Write("a", "mended");
  EXPECT_EQ(States().at("a"), v1::MODEL_STATE_ON_DISK);
  EXPECT_EQ(WeightsOf(Submit("a")), "mended");
  EXPECT_EQ(Metric("group_restarts_total"), 0);
}

TEST_F(ModelsTest, AModelThatBringsWorkersDownFailsAndNoOtherRequest) {
  options.timeouts = {.silence = absl::Seconds(2), .start = absl::Seconds(1)};
  Start();
  const Client& innocent = Submit("", kEndlessRequest);
  AwaitStep(innocent);
  Write("a", "crashes");
  EXPECT_THAT(WeightsOf(Submit("a")), StartsWith("FAILED_PRECONDITION: model a: the workers kept"));
  EXPECT_EQ(Reads().at("a"), 3);
  Write("b", "hangs");
  EXPECT_THAT(WeightsOf(Submit("b")), HasSubstr("model b: loading a model took longer"));
  EXPECT_FALSE(OnLoop([&] { return innocent.ending.has_value(); }));
}

TEST_F(ModelsTest, ARequestNeverGetsTwoVersionsOfAFile) {
  options.model_cache_bytes = 3 * kModelBytes;
  options.max_batch = 1;
  Start();
  Write("a", "old");
  const Client& before = Submit("a", "steps: 100 count: 8");
  AwaitStep(before);
  Write("a", "new");
  EXPECT_EQ(WeightsOf(Submit("a")), "new");
  EXPECT_EQ(WeightsOf(before), "old");
  EXPECT_TRUE(Await([&] { return Metric("model_cache_bytes") == 2 * kModelBytes; }));

  // After a restart nobody has the weights that it began with.
  const Client& begun = Submit("a", kEndlessRequest);
  AwaitStep(begun);
  const Client& waiting = Submit("a", kEndlessRequest);
  ASSERT_TRUE(Await([&] { return waiting.progress.queue_position() > 0; }));
  Write("a", "newer");
  OnLoop([&] { ranks[1]->HangUp(); });
  EXPECT_THAT(WeightsOf(begun), HasSubstr("its files were replaced while this request was open"));
  AwaitStep(waiting);
}

TEST_F(ModelsTest, UnknownNamesAreNoLabelsAndKnownOnesAreBounded) {
  Start();
  EXPECT_THAT(WeightsOf(Submit("nonesuch")), HasSubstr("there are: first"));
  EXPECT_THAT(metrics.Render(), Not(HasSubstr("nonesuch")));
  EXPECT_EQ(Metric(R"(requests_total{model="",outcome="invalid"})"), 1);
  for (int i = 0; i < 300; ++i) {
    Write(absl::StrCat("m", i), "damaged");
    Submit(absl::StrCat("m", i));
    if (i % 20 == 19) Ending(clients.back()).IgnoreError();
  }
  EXPECT_EQ(OnLoop([&] { return coordinator->models().current().size(); }),
            ModelRegistry::kMostModels);
  EXPECT_LT(Metric("model_state"), ModelSeries::kMostModels + 1);
  EXPECT_EQ(Metric(R"(model_state{model="first")"), 1);
}

TEST_F(ModelsTest, CountingTokensReadsTheModel) {
  Start();
  Write("a", "a");
  v1::CountTokensRequest request;
  request.set_model("a");
  std::promise<int> tokens;
  processor->CountTokens(
      "", request, [&](const auto& count) { tokens.set_value(count.ok() ? count->tokens() : -1); });
  EXPECT_EQ(tokens.get_future().get(), 7);
  EXPECT_THAT(Reads(), ElementsAre(Pair("a", 1)));
}

using TeamsTest = ModelsTest;

TEST_F(TeamsTest, AJobNarrowsAndWidensAndIsAdmittedOnce) {
  options.layout = {.mesh = {.cfg = 2, .patch = 2}, .elastic = true};
  options.measures_steps = false;
  Start();
  const auto team_is = [&](int size) {
    return Await([&] { return coordinator->Describe().workers(0).team_ranks_size() == size; });
  };
  Submit("", "steps: 1000000000 loras { name: 'ink' }");
  EXPECT_TRUE(team_is(4));
  const Client& others = Submit("", "steps: 1000000000 count: 3");
  EXPECT_TRUE(team_is(1));
  AwaitStep(others);
  ASSERT_TRUE(Await([&] { return Metric("queue_duration_seconds_count") == 4; }));
  processor->Cancel(others.outbox);
  EXPECT_TRUE(team_is(4));
  EXPECT_GT(Metric(R"(job_moves_total{direction="narrow"})"), 0);
  EXPECT_GT(Metric(R"(job_moves_total{direction="widen"})"), 0);
  EXPECT_EQ(Metric("queue_duration_seconds_count"), 4);
}

TEST_F(TeamsTest, ARankThatAJobLeavesGetsNoAdmissionWhoseSpecItLacks) {
  options.layout = {.mesh = {.cfg = 2}, .elastic = true};
  options.measures_steps = false;
  Start();
  Submit("", kEndlessRequest);
  for (int burst = 0; OnLoop([&] { return world.narrowings_beside_admissions; }) == 0; ++burst) {
    ASSERT_LT(burst, 50);
    ASSERT_TRUE(Await([&] { return coordinator->Describe().workers(0).team_ranks_size() == 2; }));
    for (int i = 0; i < 20; ++i) Submit("");
    ASSERT_TRUE(Await([&] { return Metric("requests_total") == 20 * (burst + 1); }));
  }
}

TEST(OpenPlans, AStuckTeamAgesWhileOthersGoOnAndThoseBehindItDoNot) {
  const Layout layout = {.mesh = {.cfg = 2}, .elastic = true};
  const std::vector<Team> teams = TeamsOf(layout);
  const int left = static_cast<int>(teams.size()) - 2;
  OpenPlans plans(layout);
  const auto add = [&](int team) {
    wire::Plan plan;
    plan.set_team(team);
    plans.Add(plan, "");
    wire::PlanDone report;
    report.set_sequence(plan.sequence());
    return report;
  };
  const wire::PlanDone stuck = add(left);
  for (int i = 0; i < 3; ++i) {
    const wire::PlanDone report = add(left + 1);
    plans.Age(absl::Seconds(1));
    EXPECT_FALSE(plans.Awaits(0, report.sequence()));
    EXPECT_EQ(plans.OnReport(1, report).value().team, left + 1);
  }
  wire::PlanDone both = add(0);
  plans.Age(absl::Seconds(1));
  EXPECT_EQ(plans.LongestWait(), absl::Seconds(4));
  plans.OnReport(0, stuck);
  EXPECT_EQ(plans.LongestWait(), absl::ZeroDuration());

  both.mutable_usage()->add_resident_models(1);
  EXPECT_FALSE(plans.OnReport(1, both));
  both.mutable_usage()->add_resident_models(2);
  EXPECT_THAT(plans.OnReport(0, both).value().resident_models, ElementsAre(1));
}

class RandomClusterTest : public ModelsTest, public ::testing::WithParamInterface<int> {};

TEST_P(RandomClusterTest, EveryRequestEndsOnceAndRightly) {
  // --gtest_random_seed=N gives other runs.
  std::mt19937 random(GetParam() + 4 * GTEST_FLAG_GET(random_seed));
  const auto below = [&](int limit) { return std::uniform_int_distribution(0, limit - 1)(random); };
  world.random.seed(random());
  options.layout = {.mesh = {.replica = 1 + GetParam() / 2 % 2, .cfg = 2, .patch = 1 + below(2)},
                    .elastic = GetParam() % 2 == 1};
  options.measures_steps = false;
  options.max_batch = 1 + below(3);
  options.model_cache_bytes = (1 + below(4)) * kModelBytes;
  Start();
  for (const char* name : {"a", "b", "changing"}) Write(name, name);
  Write("bad", below(2) == 0 ? "damaged" : "short");

  constexpr int kRequests = 150;
  const bool can_cache = options.layout.elastic || options.layout.mesh.patch == 1;
  const std::vector<std::string> names = {"", "first", "a", "a", "b", "b", "changing", "bad"};
  for (int i = 0; i < kRequests; ++i) {
    Submit(names[below(static_cast<int>(names.size()))],
           absl::StrCat("steps: ", 1 + below(below(4) == 0 ? 60 : 8), " count: ", 1 + below(3),
                        " guidance: ", 1 + below(2), " priority: ", below(3),
                        below(5) == 0 && can_cache ? " cache_interval: 2" : "",
                        below(5) == 0 ? " loras { name: 'ink' }" : ""));
    if (below(8) == 0) {
      Client& client = *std::prev(clients.end(), 1 + below(std::min(i + 1, 10)));
      client.was_cancelled = true;
      processor->Cancel(client.outbox);
    }
    if (below(25) == 0) Write("changing", absl::StrCat("changing", i));
    // With a fourth, a job that had seen them all would be blamed.
    if (i % 45 == 44) {
      ASSERT_TRUE(Await([&] { return Metric(R"(groups{state="down"})") == 0; }));
      std::this_thread::sleep_for(std::chrono::milliseconds(below(30)));
      OnLoop([&] { ranks[below(static_cast<int>(ranks.size()))]->HangUp(); });
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(below(10) == 0 ? 40 : 0));
  }

  for (const Client& client : clients) {
    const std::string& name = client.request.model();
    const std::string outcome = WeightsOf(client);
    ASSERT_THAT(outcome, Not(HasSubstr("it never ended"))) << name;
    if (client.was_cancelled && outcome.starts_with("CANCELLED")) continue;
    if (name == "bad") {
      EXPECT_THAT(outcome, StartsWith("FAILED_PRECONDITION: model bad: "));
    } else if (name == "changing") {
      EXPECT_THAT(outcome, AnyOf(StartsWith("changing"), HasSubstr("replaced")));
    } else {
      EXPECT_EQ(outcome, name.size() == 1 ? name : "default");
    }
  }
  EXPECT_EQ(Metric("requests_total"), kRequests);
  EXPECT_TRUE(Await([&] { return std::ranges::all_of(ranks, &FakeRank::is_clean); }));
  EXPECT_EQ(Metric("queued_images") + Metric("running_images"), 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomClusterTest, ::testing::Range(0, 4));

}  // namespace
}  // namespace tessera::server::fake
