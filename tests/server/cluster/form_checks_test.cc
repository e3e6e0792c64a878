// A group of two fake ranks that check fused forms, driven by hand one message at a time.
#include <array>
#include <chrono>
#include <csignal>
#include <list>

#include <gmock/gmock.h>

#include "common/base/blocking_queue.h"
#include "common/launch/worker_environment.h"
#include "server/cluster/worker_group.h"
#include "tests/support/eventually.h"
#include "tests/support/fake_stream.h"
#include "tests/support/files.h"
#include "tests/support/on_loop.h"

namespace tessera::server {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

struct CheckingRank {
  WorkerInbox inbox;
  BlockingQueue<wire::CoordinatorMessage> received;  // Setups and answers.
  testing::FakeStream<wire::CoordinatorMessage> stream{
      [this](const wire::CoordinatorMessage& message) {
        if (message.has_setup() || message.has_check()) received.Push(message);
      },
      [](const grpc::Status& /*status*/) {}};
};

class FormChecks : public ::testing::Test, private WorkerGroup::Listener {
 protected:
  void TearDown() override {
    OnLoop([&] { group->Stop(); });
    loop.Stop();
  }

  template <typename Task>
  std::invoke_result_t<Task> OnLoop(Task task) {
    return testing::RunOn(loop, task);
  }

  v1::ClusterInfo Describe() {
    v1::ClusterInfo info;
    OnLoop([&] { group->Describe(info); });
    return info;
  }

  std::map<std::string, std::string> LeftOut() {
    std::map<std::string, std::string> reasons;
    const v1::ClusterInfo info = Describe();
    for (const v1::LeftOutForm& form : info.left_out()) {
      EXPECT_EQ(form.replica(), kReplica);
      reasons[form.form()] = form.reason();
    }
    return reasons;
  }

  // Brings both ranks to the group's next start, and returns what their setup leaves out.
  std::vector<std::string> Gather() {
    if (!group) {
      group = std::make_unique<WorkerGroup>(
          kReplica, WorkerGroup::Context{options, loop, metrics, *this, nullptr, {}});
      OnLoop([&] { group->Start(); });
    }
    for (int member = 0; member < 2; ++member) {
      CheckingRank& rank = *(ranks[member] = &all_ranks.emplace_back());
      EXPECT_TRUE(testing::Eventually([&] {
        wire::Hello hello;
        hello.set_rank(2 * kReplica + member);
        hello.set_pid(Describe().workers(member).pid());
        return OnLoop([&] {
          rank.inbox = group->Attach(hello, rank.stream.outbox()).value_or(nullptr);
          return rank.inbox != nullptr;
        });
      }));
    }
    const wire::Setup setup = Next(0).setup();
    EXPECT_EQ(Next(1).setup().left_out_size(), setup.left_out_size());
    return {setup.left_out().begin(), setup.left_out().end()};
  }

  wire::CoordinatorMessage Next(int member) {
    const auto message = ranks[member]->received.PopWithin(std::chrono::seconds(30));
    EXPECT_TRUE(message.has_value());
    return message.value_or(wire::CoordinatorMessage());
  }

  void Send(int member, wire::WorkerMessage message) {
    OnLoop([&] { ranks[member]->inbox(&message); });
  }

  void Announce(int member, const std::string& form) {
    wire::WorkerMessage message;
    message.mutable_check()->set_form(form);
    Send(member, message);
  }

  void Begin(const std::string& form) {
    for (const int member : {0, 1}) Announce(member, form);
    for (const int member : {0, 1}) EXPECT_EQ(Next(member).check().form(), form);
  }

  void Report(int member, grpc::StatusCode code, const std::string& text) {
    wire::WorkerMessage message;
    message.mutable_failure()->set_code(code);
    message.mutable_failure()->set_message(text);
    Send(member, message);
  }

  // Lets time pass, for ranks that go on sending heartbeats.
  void PassTimeouts(int timeouts) {
    wire::WorkerMessage heartbeat;
    heartbeat.mutable_heartbeat();
    for (int beat = 0; beat < timeouts * kBeatsPerTimeout; ++beat) {
      for (const int member : {0, 1}) Send(member, heartbeat);
      OnLoop([&] { group->Beat(); });
    }
  }

  // With processes of the group's own, whose first failed start is the server's end.
  void SpawnIdleProcesses() {
    options.worker_program = scratch / "idle";
    testing::WriteFile(options.worker_program, "#!/bin/sh\nexec sleep 300\n");
    std::filesystem::permissions(options.worker_program, std::filesystem::perms::owner_all);
    options.device_indices = {0, 1, 2, 3};
  }

  static constexpr int kReplica = 1;

  testing::ScratchFolder scratch;
  ClusterOptions options = {.layout = {.mesh = {.replica = 2, .cfg = 2}}};
  Metrics metrics;
  EventLoop loop;
  std::unique_ptr<WorkerGroup> group;
  std::list<CheckingRank> all_ranks;
  std::array<CheckingRank*, 2> ranks = {};
  BlockingQueue<std::string> failed_starts;

 private:
  void OnGroupUp(int /*group*/, const std::vector<wire::Ready>& /*ranks*/) override {}
  void OnGroupDown(int /*group*/, const WorkerGroup::Failure& /*failure*/) override {}
  void OnStartFailed(const absl::Status& cause, bool /*has_served*/) override {
    failed_starts.Push(std::string(cause.message()));
  }
  void OnPlanDone(int /*group*/, const FinishedPlan& /*plan*/) override {}
  void OnImage(wire::EncodedImage /*image*/) override {}
  void OnPiece(const wire::Piece& /*piece*/) override {}
  void OnAnswer(int /*group*/, const wire::Answer& /*answer*/) override {}
  void OnModelReport(int /*group*/, int /*member*/, const wire::ModelReport& /*report*/) override {}
};

TEST_F(FormChecks, FormThatFailsIsLeftOutThoughAnotherRankHasMovedOn) {
  EXPECT_THAT(Gather(), IsEmpty());
  Begin("layer_norm");
  Begin("group_norm");
  Announce(0, "geglu");
  Report(1, grpc::INTERNAL, "differs by 3");
  EXPECT_THAT(Gather(), ElementsAre("group_norm"));
  Begin("layer_norm");
  Begin("geglu");
  Begin("");
  wire::WorkerMessage ready;
  ready.mutable_ready();
  for (const int member : {0, 1}) Send(member, ready);
  EXPECT_TRUE(Describe().workers(0).ready());
  EXPECT_THAT(LeftOut(), ElementsAre(Pair("group_norm", "differs by 3")));
  EXPECT_THAT(metrics.Render(), HasSubstr(R"(left_out{form="group_norm",replica="1"} 1)"));
  EXPECT_THAT(metrics.Render(), HasSubstr("\ntessera_group_restarts_total 0"));

  Report(0, grpc::INTERNAL, "while serving");
  EXPECT_THAT(Gather(), ElementsAre("group_norm"));
}

TEST_F(FormChecks, RankThatHangsUpKeepsTheBlameFromPassingToTheNextForm) {
  Gather();
  Begin("group_norm");
  Announce(1, "geglu");
  wire::WorkerMessage next;
  next.mutable_check()->set_form("geglu");
  OnLoop([&] {
    ranks[1]->inbox(nullptr);
    ranks[0]->inbox(&next);
  });
  EXPECT_THAT(Gather(), ElementsAre("group_norm"));
  EXPECT_THAT(LeftOut(), ElementsAre(Pair("group_norm", "rank 3 hung up")));
}

TEST_F(FormChecks, DeathsAreNoFailedStartsHoweverManyFormsCauseThem) {
  SpawnIdleProcesses();
  for (int form = 0; form < 12; ++form) {
    ASSERT_EQ(std::ssize(Gather()), form);
    Begin("form" + std::to_string(form));
    kill(Describe().workers(form % 2).pid(), SIGKILL);
  }
  Gather();
  EXPECT_EQ(LeftOut().at("form11"), "rank 3 was killed by signal 9");
  EXPECT_EQ(failed_starts.PopWithin(std::chrono::milliseconds(0)), std::nullopt);
}

TEST_F(FormChecks, HangIsFoundSoonerInTransfersThanInAKernel) {
  Gather();
  Begin("hopper_product");
  PassTimeouts(5);
  Begin(kGraphTransfers);
  PassTimeouts(1);
  EXPECT_THAT(LeftOut(), IsEmpty());
  PassTimeouts(1);
  EXPECT_THAT(Gather(), ElementsAre(kGraphTransfers));
  Begin("hopper_product");
  PassTimeouts(7);
  EXPECT_THAT(LeftOut(), ElementsAre(Pair(kGraphTransfers, "its check took longer than 10s"),
                                     Pair("hopper_product", "its check took longer than 1m")));
}

TEST_F(FormChecks, LackOfMemoryIsAFailedStart) {
  SpawnIdleProcesses();
  Gather();
  Begin("group_norm");
  Report(1, grpc::RESOURCE_EXHAUSTED, "out of memory");
  EXPECT_EQ(failed_starts.PopWithin(std::chrono::seconds(30)), "out of memory");
  EXPECT_THAT(LeftOut(), IsEmpty());
}

TEST_F(FormChecks, NoFormIsBlamedBeforeAllRanksAnnounceItOrAfterTheLast) {
  Gather();
  Announce(0, "group_norm");
  Report(1, grpc::INTERNAL, "no such GPU");
  EXPECT_THAT(Gather(), IsEmpty());
  Begin("group_norm");
  Begin("");
  PassTimeouts(7);  // Loading has its own limit.
  EXPECT_THAT(metrics.Render(), HasSubstr("\ntessera_group_restarts_total 1"));
  Report(0, grpc::INTERNAL, "bad weights");
  EXPECT_THAT(Gather(), IsEmpty());
  EXPECT_THAT(metrics.Render(), HasSubstr("\ntessera_group_restarts_total 2"));
}

TEST_F(FormChecks, RanksThatBreakTheProtocolFailTheStartAndBlameNoForm) {
  Gather();
  Begin("group_norm");
  Announce(0, "geglu");
  Announce(1, "layer_norm");
  EXPECT_THAT(Gather(), IsEmpty());
  Announce(0, "a\"} 1\n");
  EXPECT_THAT(Gather(), IsEmpty());
  Begin("geglu");
  Report(0, grpc::INTERNAL, "differs");
  EXPECT_THAT(Gather(), ElementsAre("geglu"));
  Announce(0, "geglu");
  EXPECT_THAT(Gather(), ElementsAre("geglu"));
  EXPECT_THAT(metrics.Render(), HasSubstr("\ntessera_group_restarts_total 3"));
}

}  // namespace
}  // namespace tessera::server
