// The coordinator on its event loop, between fake clients and fake workers on threads of theirs.
#include "server/cluster/coordinator.h"

#include <atomic>
#include <future>
#include <list>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/support/eventually.h"
#include "tests/support/fake_stream.h"
#include "tests/support/on_loop.h"

namespace tessera::server {
namespace {

using testing::Eventually;
using testing::FakeStream;
using ::testing::HasSubstr;

// Paints a job's seed, and obeys its prompt.
class FakeWorker {
 public:
  FakeWorker(EventLoop& loop, int rank) : loop_(loop), rank_(rank) {}

  absl::Status Attach(Coordinator& coordinator, const wire::Hello& hello) {
    const absl::StatusOr<WorkerInbox> inbox = coordinator.Attach(hello, stream_.outbox());
    inbox_ = inbox.value_or(nullptr);
    return inbox.status();
  }
  void HangUp() {
    loop_.Post([this] { inbox_(nullptr); });
  }
  // The latest question, which it never answers by itself.
  void Answer() {
    wire::WorkerMessage message;
    message.mutable_answer()->set_number(question);
    message.mutable_answer()->mutable_token_count()->set_tokens(7);
    Send(message);
  }
  bool is_ended() const { return ended_; }

  std::atomic<bool> silent = false;
  std::atomic<int> admissions = 0;
  std::atomic<uint64_t> question = 0;
  std::atomic<int> specs_received = 0;
  std::atomic<int> specs_held = 0;
  std::atomic<const void*> latest_spec = nullptr;

 private:
  void Send(wire::WorkerMessage message) {
    loop_.Post([this, message = std::move(message)]() mutable { inbox_(&message); });
  }

  void OnMessage(const wire::CoordinatorMessage& message) {
    if (silent) return;
    wire::WorkerMessage answer;
    if (message.has_setup()) {
      const wire::Setup& setup = message.setup();
      answer.mutable_ready()->set_dtype(setup.model_chooses_dtype() ? "bf16" : setup.dtype());
    }
    if (message.has_plan() && !wedged_) answer = Run(message.plan());
    if (message.has_spec()) {
      specs_[message.spec().request()] = message.spec().generate();
      latest_spec = &message.spec();
      ++specs_received;
    }
    if (message.has_question()) question = message.question().number();
    if (message.has_drop_spec()) specs_.erase(message.drop_spec());
    specs_held = static_cast<int>(specs_.size());
    Send(answer);
  }

  wire::WorkerMessage Run(const wire::Plan& plan) {
    wire::WorkerMessage answer;
    for (const wire::Admission& admission : plan.admissions()) {
      ++admissions;
      v1::GenerateRequest request = specs_.at(admission.request());
      request.set_seed(request.seed() + admission.job() - admission.request());
      jobs_[admission.job()] = {request, 0};
      const bool fails = request.prompt() == "fail" || request.prompt() == "exhaust";
      wedged_ = wedged_ || request.prompt() == "wedge" || fails;
      if (!fails) continue;
      answer.mutable_failure()->set_code(request.prompt() == "fail" ? grpc::INTERNAL
                                                                    : grpc::RESOURCE_EXHAUSTED);
      answer.mutable_failure()->set_message("bad luck");
    }
    for (const wire::Admission& admission : plan.admissions()) {
      if (admission.drops_spec()) specs_.erase(admission.request());
    }
    if (wedged_) return answer;
    answer.mutable_plan_done()->set_sequence(plan.sequence());
    for (const wire::MicroBatch& batch : plan.micro_batches()) {
      for (const JobId id : batch.jobs()) {
        auto& [request, steps] = jobs_.at(id);
        wire::JobProgress& progress = *answer.mutable_plan_done()->add_progress();
        progress.set_job(id);
        progress.set_completed_steps(++steps);
        progress.set_total_steps(request.steps());
        if (steps < progress.total_steps() || rank_ % 2 == 1) continue;
        wire::WorkerMessage image;
        image.mutable_image()->set_job(id);
        image.mutable_image()->set_file(request.prompt() == "huge" ? std::string(5 << 20, '.')
                                                                   : absl::StrCat(request.seed()));
        Send(image);
      }
    }
    return answer;
  }

  EventLoop& loop_;
  int rank_;
  WorkerInbox inbox_;
  std::map<JobId, std::pair<v1::GenerateRequest, int>> jobs_;
  std::map<JobId, v1::GenerateRequest> specs_;
  bool wedged_ = false;
  std::atomic<bool> ended_ = false;
  FakeStream<wire::CoordinatorMessage> stream_{[this](const auto& message) { OnMessage(message); },
                                               [this](const auto&) { ended_ = true; }};
};

struct FakeClient {
  absl::Status Await() { return FromGrpc(ending.get_future().get()); }

  std::mutex reading;  // Whoever holds it keeps the client from reading.
  std::atomic<int> queue_position = 0;
  std::map<int, std::string> files;
  // Copies of an absl::Status share a count, in a library that ThreadSanitizer cannot see into.
  std::promise<grpc::Status> ending;
  FakeStream<v1::GenerateResponse> stream{
      [this](const v1::GenerateResponse& message) {
        const std::lock_guard lock(reading);
        if (message.has_progress()) queue_position = message.progress().queue_position();
        if (message.has_chunk()) files[message.chunk().index()] += message.chunk().data();
      },
      [this](const grpc::Status& status) { ending.set_value(status); }};
};

// A client with no thread, which reads nothing.
struct DeafClient {
  void StartWrite(const std::shared_ptr<const v1::GenerateResponse>& /*message*/) {}
  void Finish(const grpc::Status& /*status*/) {}

  ReplyOutbox outbox = std::make_shared<Outbox<v1::GenerateResponse>>(this);
};

class CoordinatorTest : public ::testing::Test {
 protected:
  void Start() {
    coordinator =
        std::make_unique<Coordinator>(options, loop, metrics, Coordinator::Hooks{[] {}, nullptr});
    OnLoop([&] {
      coordinator->Start({});
      current.resize(options.layout.mesh.size());
      ReplaceEndedWorkers();
    });
    ASSERT_TRUE(Eventually([&] { return OnLoop([&] { return coordinator->readiness().ok(); }); }));
  }

  void TearDown() override {
    OnLoop([&] { coordinator->Stop(); });
    loop.Stop();
  }

  template <typename Task>
  std::invoke_result_t<Task> OnLoop(Task task) {
    return testing::RunOn(loop, task);
  }

  static wire::Hello HelloOf(int rank) {
    wire::Hello hello;
    hello.set_version(TESSERA_VERSION);
    hello.set_model_fingerprint("abc");
    hello.set_rank(rank);
    return hello;
  }

  void ReplaceEndedWorkers() {
    for (int rank = 0; rank < std::ssize(current); ++rank) {
      if (!workers_come) break;
      if (current[rank] != nullptr && !current[rank]->is_ended()) continue;
      if (workers.emplace_back(loop, rank).Attach(*coordinator, HelloOf(rank)).ok()) {
        current[rank] = &workers.back();
      } else {
        workers.pop_back();
      }
    }
    loop.PostAfter(absl::Milliseconds(10), [this] { ReplaceEndedWorkers(); });
  }

  FakeClient& Submit(const std::string& prompt, int steps, uint64_t seed = 0, int count = 1,
                     FakeClient* given = nullptr) {
    FakeClient& client = given != nullptr ? *given : clients.emplace_back();
    OnLoop([&] {
      coordinator->Submit({"test", client.stream.outbox()}, SpecFor(prompt, steps, seed, count));
    });
    return client;
  }

  static JobSpec SpecFor(const std::string& prompt, int steps, uint64_t seed = 0, int count = 1) {
    v1::GenerateRequest request;
    request.set_prompt(prompt);
    request.set_steps(steps);
    request.set_seed(seed);
    request.set_count(count);
    request.set_width(8);
    request.set_height(8);
    return ResolveRequest(request, {});
  }

  FakeClient& SubmitAs(const std::string& key, v1::Priority priority, int steps, int count = 1) {
    FakeClient& client = clients.emplace_back();
    JobSpec spec = SpecFor("", steps, 0, count);
    spec.mutable_generate()->set_priority(priority);
    OnLoop([&] {
      coordinator->Submit({.id = "test", .reply = client.stream.outbox(), .key = key}, spec);
    });
    return client;
  }

  // Returns once both ranks have been asked to read it.
  FakeClient& SubmitWithLora() {
    FakeClient& client = clients.emplace_back();
    JobSpec spec = SpecFor("", 5);
    spec.mutable_generate()->add_loras()->set_name("ink");
    OnLoop([&] { coordinator->Submit({"test", client.stream.outbox()}, spec); });
    EXPECT_TRUE(Eventually([&] { return Worker(0).question > 0 && Worker(1).question > 0; }));
    return client;
  }

  FakeWorker& Worker(int rank) {
    return *OnLoop([&] { return current[rank]; });
  }

  static constexpr int kEndless = 1'000'000'000;

  ClusterOptions options = {
      .model_fingerprint = "abc", .files = {.name = "m"}, .layout = {.mesh = {.cfg = 2}}};
  std::atomic<bool> workers_come = true;
  Metrics metrics;
  EventLoop loop;
  std::unique_ptr<Coordinator> coordinator;
  std::list<FakeWorker> workers;
  std::vector<FakeWorker*> current;
  std::list<FakeClient> clients;
};

TEST_F(CoordinatorTest, ReportsTheDtypeThatTheModelChose) {
  options.precision = kFp8Precision;
  options.model_chooses_dtype = true;
  Start();
  const v1::ClusterInfo info = OnLoop([&] { return coordinator->Describe(); });
  EXPECT_EQ(DescribePrecision(info.dtype(), info.quantize()), "bf16 with fp8");
}

TEST_F(CoordinatorTest, NoRequestIsLostWhileWorkersHangUp) {
  options.layout.mesh.replica = 2;
  Start();
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Submit("", 50, 10 * seed, 2);
    if (seed % 20 == 10) Worker(static_cast<int>(seed / 20) + 1).HangUp();
  }
  uint64_t seed = 0;
  for (FakeClient& client : clients) {
    ASSERT_EQ(client.Await(), absl::OkStatus());
    EXPECT_EQ(client.files,
              (std::map<int, std::string>{{0, absl::StrCat(seed)}, {1, absl::StrCat(seed + 1)}}));
    seed += 10;
  }
}

TEST_F(CoordinatorTest, RanksShareOneCopyOfARequestAndLetItGo) {
  options.layout.mesh.replica = 2;
  Start();
  ASSERT_TRUE(Eventually([&] { return OnLoop([&] { return coordinator->readiness().ok(); }); }));
  ASSERT_EQ(Submit("", 20, 0, /*count=*/40).Await(), absl::OkStatus());
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(Worker(rank).specs_received, 1);
    EXPECT_EQ(Worker(rank).latest_spec, Worker(0).latest_spec);
    EXPECT_TRUE(Eventually([&] { return Worker(rank).specs_held == 0; }));
  }
}

TEST_F(CoordinatorTest, SilentWorkerIsReplaced) {
  options.timeouts.silence = absl::Milliseconds(500);
  Start();
  FakeWorker& first = Worker(1);
  first.silent = true;
  EXPECT_EQ(Submit("", 3).Await(), absl::OkStatus());
  EXPECT_TRUE(first.is_ended());
}

TEST_F(CoordinatorTest, OnlyTheRequestThatBreaksWorkersFails) {
  options.timeouts = {.silence = absl::Seconds(1), .step = absl::Milliseconds(200)};
  Start();
  for (const auto& [prompt, cause] : {std::pair("fail", "bad luck"), {"wedge", "--step-timeout"}}) {
    FakeClient& innocent = Submit("", 500);
    EXPECT_THAT(Submit(prompt, 500).Await().ToString(), HasSubstr(cause));
    EXPECT_EQ(innocent.Await(), absl::OkStatus());
  }
}

TEST_F(CoordinatorTest, KeepsItsRequestsButTakesNoMoreOnceLongWithoutWorkers) {
  options.timeouts.silence = absl::Milliseconds(500);
  Start();
  workers_come = false;
  Worker(0).silent = true;
  FakeClient& accepted = Submit("", 5);
  std::this_thread::sleep_for(absl::ToChronoMilliseconds(2 * options.timeouts.patience()));
  EXPECT_EQ(Submit("", 5).Await(), absl::UnavailableError("no workers are ready"));
  workers_come = true;
  EXPECT_EQ(accepted.Await(), absl::OkStatus());
}

TEST_F(CoordinatorTest, RefusesWorkersThatDoNotBelong) {
  Start();
  const auto refusal = [&](const wire::Hello& hello) {
    return OnLoop([&] { return FakeWorker(loop, 0).Attach(*coordinator, hello).ToString(); });
  };
  wire::Hello hello = HelloOf(1);
  EXPECT_THAT(refusal(hello), HasSubstr("UNAVAILABLE: rank 1 is taken"));
  hello.set_rank(2);
  EXPECT_THAT(refusal(hello), HasSubstr("has ranks 0 to 1"));
  hello.set_model_fingerprint("abd");
  EXPECT_THAT(refusal(hello), HasSubstr("FAILED_PRECONDITION: rank 2 is refused: its model"));
  hello.set_version("0.0.1");
  EXPECT_THAT(refusal(hello), HasSubstr("it is Tessera 0.0.1"));
}

TEST_F(CoordinatorTest, TellsWaitingClientsTheirPlaceAndRefusesOverload) {
  options.max_batch = 1;
  options.limits.queue = 2;
  Start();
  Submit("", kEndless);
  FakeClient& second = Submit("", kEndless);
  FakeClient& third = Submit("", kEndless);
  EXPECT_TRUE(Eventually([&] { return second.queue_position == 1 && third.queue_position == 2; }));
  EXPECT_EQ(RetryDelayOf(Submit("", 1).Await()), absl::Seconds(1));

  OnLoop([&] { coordinator->Cancel(second.stream.outbox()); });
  EXPECT_EQ(second.Await(), absl::CancelledError());
  EXPECT_TRUE(Eventually([&] { return third.queue_position == 1; }));
}

// With a pause that doubled, these restarts would outlast Eventually.
TEST_F(CoordinatorTest, BlamedRequestsRaiseNoBackoffAndOnlyTheFirstOfASizeFailsTwice) {
  Start();
  for (int request = 0; request < 16; ++request) Submit("exhaust", 5);
  ASSERT_TRUE(Eventually([&] {
    return absl::StrContains(metrics.Render(), "{model=\"m\",outcome=\"exhausted\"} 16\n");
  }));
  EXPECT_EQ(Submit("", 5).Await(), absl::OkStatus());
  EXPECT_THAT(metrics.Render(), HasSubstr("\ntessera_group_restarts_total 17\n"));
}

TEST_F(CoordinatorTest, FullQueueOfOnePriorityLeavesRoomForAnother) {
  options.max_batch = 1;
  options.limits.queue = 8;
  Start();
  SubmitAs("", v1::PRIORITY_LOW, kEndless / 10, 9);
  EXPECT_THAT(SubmitAs("", v1::PRIORITY_LOW, 1).Await().ToString(), HasSubstr("8 jobs wait"));
  EXPECT_EQ(SubmitAs("", v1::PRIORITY_HIGH, 1).Await(), absl::OkStatus());
  EXPECT_THAT(metrics.Render(), ::testing::Not(HasSubstr("key=")));
}

TEST_F(CoordinatorTest, KeyLeavesRoomInTheQueueForOthersAndIsCountedByName) {
  options.max_batch = 1;
  options.limits = {.queue = 8, .has_several_keys = true};
  Start();
  const std::string busy = "busy \"one\"";
  for (int request = 0; request < 5; ++request) SubmitAs(busy, v1::PRIORITY_LOW, kEndless);
  const absl::Status refusal = SubmitAs(busy, v1::PRIORITY_LOW, 1).Await();
  EXPECT_THAT(refusal.ToString(), HasSubstr("full for this API key: 4 of its jobs wait"));
  EXPECT_TRUE(RetryDelayOf(refusal));
  for (const v1::Priority priority : {v1::PRIORITY_LOW, v1::PRIORITY_HIGH})
    EXPECT_EQ(SubmitAs("other", priority, 1).Await(), absl::OkStatus());
  for (const char* series :
       {R"(key_queued_images{key="busy \"one\""} 4)", R"(key_queued_images{key="other"} 0)",
        R"(key_requests_total{key="busy \"one\"",outcome="exhausted"} 1)",
        R"(key_requests_total{key="other",outcome="ok"} 2)",
        R"(key_requests_total{key="other",outcome="failed"} 0)",
        R"(requests_total{model="m",outcome="ok"} 2)", "queued_images 4"}) {
    EXPECT_THAT(metrics.Render(), HasSubstr(absl::StrCat("\ntessera_", series, "\n")));
  }
}

// A walk of the queue for each would take longer than a test may.
TEST_F(CoordinatorTest, TakesAndCancelsAQueueOfAnyLength) {
  constexpr int kRequests = 150'000;
  options.limits.queue = kRequests;
  options.timeouts.silence = absl::Hours(1);
  Start();
  Worker(0).silent = true;
  std::vector<DeafClient> crowd(kRequests);
  const auto open_jobs = [&] {
    const v1::ClusterInfo cluster = coordinator->Describe();
    return cluster.queued_images() + cluster.running_images();
  };
  ::testing::internal::CaptureStderr();  // A line for each.
  const auto jobs = OnLoop([&] {
    for (const DeafClient& client : crowd)
      coordinator->Submit({"test", client.outbox}, SpecFor("", 5));
    const int most = open_jobs();
    for (auto client = crowd.rbegin(); client != crowd.rend(); ++client)
      coordinator->Cancel(client->outbox);
    return std::pair(most, open_jobs());
  });
  ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(jobs, std::pair(kRequests, 0));
}

TEST_F(CoordinatorTest, ClientThatDoesNotReadWaitsAlone) {
  options.max_batch = 1;
  Start();
  FakeClient& slow = clients.emplace_back();
  {
    const std::lock_guard not_reading(slow.reading);
    Submit("huge", 5, 0, 12, &slow);
    EXPECT_TRUE(Eventually(
        [&] { return OnLoop([&] { return coordinator->Describe().running_images(); }) == 0; }));
    EXPECT_LE(Worker(0).admissions, 3);
    EXPECT_EQ(Submit("", 5).Await(), absl::OkStatus());
  }
  EXPECT_EQ(slow.Await(), absl::OkStatus());
  EXPECT_EQ(slow.files.size(), 12);
}

TEST_F(CoordinatorTest, OtherRequestsGoOnUntilEveryRankHasReadANewLora) {
  Start();
  FakeClient& adapted = SubmitWithLora();
  Worker(0).Answer();
  EXPECT_EQ(Submit("", 50).Await(), absl::OkStatus());
  EXPECT_EQ(Worker(0).admissions, 1);
  Worker(1).Answer();
  EXPECT_EQ(adapted.Await(), absl::OkStatus());
}

TEST_F(CoordinatorTest, ARequestOutlivesTheRanksThatWereReadingItsLora) {
  Start();
  FakeClient& adapted = SubmitWithLora();
  Worker(1).HangUp();
  EXPECT_EQ(adapted.Await(), absl::OkStatus());
}

TEST_F(CoordinatorTest, StoppingEndsARequestWhoseLoraIsBeingRead) {
  Start();
  FakeClient& adapted = SubmitWithLora();
  OnLoop([&] { coordinator->Stop(); });
  EXPECT_EQ(adapted.Await(), absl::UnavailableError("the server is stopping"));
}

TEST_F(CoordinatorTest, OneRankCountsTokensOrTheCallerHearsThatNoneDid) {
  Start();
  for (const bool answers : {true, false}) {
    std::promise<int> tokens;
    Worker(0).question = 0;
    OnLoop([&] {
      coordinator->CountTokens(coordinator->models().default_model(), {},
                               [&](const absl::StatusOr<v1::TokenCount>& count) {
                                 tokens.set_value(count.ok() ? count->tokens() : -1);
                               });
    });
    ASSERT_TRUE(Eventually([&] { return Worker(0).question > 0; }));
    EXPECT_EQ(Worker(1).question, 0);
    answers ? Worker(0).Answer() : Worker(0).HangUp();
    EXPECT_EQ(tokens.get_future().get(), answers ? 7 : -1);
  }
}

TEST_F(CoordinatorTest, DrainingFinishesWhatItHasEvenAcrossARestart) {
  Start();
  FakeWorker& worker = Worker(0);
  worker.silent = true;
  FakeClient& client = Submit("", 5);
  OnLoop([&] { coordinator->Drain(); });
  worker.HangUp();
  EXPECT_EQ(client.Await(), absl::OkStatus());
  EXPECT_EQ(OnLoop([&] { return coordinator->readiness(); }),
            absl::UnavailableError("the server is stopping"));
}

}  // namespace
}  // namespace tessera::server
