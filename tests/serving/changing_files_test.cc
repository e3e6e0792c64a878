// A model's files and LoRAs that change under a running server.
#include <csignal>
#include <fstream>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/held_address.h"
#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::HasSubstr;

class ChangingWeights : public ::testing::Test {
 protected:
  // One number, in place, leaving the size and the time. A second call undoes it.
  void FlipOneWeight() const {
    const auto time = fs::last_write_time(unet);
    const char last = ReadFile(unet).back();
    std::fstream(unet, std::ios::in | std::ios::out)
        .seekp(-1, std::ios::end)
        .put(static_cast<char>(last ^ 0x40));
    fs::last_write_time(unet, time);
  }

  static void ExpectGolden(const TestServer& server) {
    Reply reply = server.Generate(GoldenRequest("strip"));
    ASSERT_TRUE(reply.status.ok()) << reply.status;
    EXPECT_GT(Psnr(reply.files[0], GoldenImage("strip")), kSameImage);
  }

  ScratchFolder scratch;
  fs::path model = scratch.CopyPostcard();
  fs::path unet = model / "unet/diffusion_pytorch_model.safetensors";
  std::string complaint = unet.string() + " has other contents";
};

TEST_F(ChangingWeights, StopAServerThatWouldHaveToLoadThem) {
  const TestServer server("--model " + model.string());
  fs::copy(unet, scratch / "same");
  fs::rename(scratch / "same", unet);
  kill(server.worker_pids()[0], SIGKILL);
  ExpectGolden(server);

  FlipOneWeight();
  ExpectGolden(server);
  kill(server.worker_pids()[0], SIGKILL);
  ASSERT_EQ(server.Generate(GoldenRequest("strip")).status.code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(server.process().AwaitExit(), "exited with status 1");
  EXPECT_THAT(server.process().output(), HasSubstr(complaint));
}

TEST_F(ChangingWeights, KeepOneReplicaDownUntilTheyAreRestored) {
  const TestServer server("--parallel replica=2 --model " + model.string());
  const auto groups_up = [&] { return server.Metric("tessera_groups{state=\"up\"}"); };
  FlipOneWeight();
  kill(server.worker_pids()[1], SIGKILL);
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(server.process().output(), complaint); }));
  EXPECT_EQ(groups_up(), 1);
  ExpectGolden(server);
  FlipOneWeight();
  EXPECT_TRUE(Eventually([&] { return groups_up() == 2; }));
}

TEST_F(ChangingWeights, TurnAwayAWorkerFromAnotherHost) {
  const HeldAddress held;
  const std::string token = scratch / "token";
  const fs::path ready = scratch / "ready.json";
  WriteFile(token, "a-token-for-workers\n");
  const TestProcess server(
      "tessera-server",
      {"--device", "cpu", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--worker-listen",
       held.text(), "--worker-token-file", token, "--ready-file", ready});
  const TestProcess worker("tessera-worker", {"--coordinator", held.text(), "--rank", "0",
                                              "--worker-token-file", token, "--model", model});
  ASSERT_TRUE(Eventually([&] { return fs::exists(ready); })) << server.output();
  FlipOneWeight();
  kill(nlohmann::json::parse(ReadFile(ready))["worker_pids"][0].get<pid_t>(), SIGKILL);
  ASSERT_TRUE(Eventually([&] { return worker.has_exited(); }));
  EXPECT_EQ(worker.AwaitExit(), "exited with status 1");
  EXPECT_THAT(worker.output(), HasSubstr(complaint));
  EXPECT_TRUE(Eventually([&] { return absl::StrContains(server.output(), complaint); }));
}

class ChangingLoras : public ::testing::Test {
 protected:
  static constexpr int kSteps = 12;

  // Every version has one size.
  static std::string Version(float value) {
    const std::string key = R"("unet.up_blocks.2.resnets.1.time_emb_proj.lora_)";
    const std::string header = absl::StrCat(
        "{", key, R"(A.weight":{"dtype":"F32","shape":[1,128],"data_offsets":[0,512]},)", key,
        R"(B.weight":{"dtype":"F32","shape":[32,1],"data_offsets":[512,640]}})");
    const uint64_t size = header.size();
    std::vector<float> numbers(128 + 32, 0.1F);
    for (size_t i = 128; i < numbers.size(); i += 2) numbers[i] = value;
    return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header +
           std::string(reinterpret_cast<const char*>(numbers.data()), 640);
  }

  // As `cp -p` does.
  void CopyOver(const std::string& bytes) const {
    WriteFile(file, bytes);
    fs::last_write_time(file, {});
  }

  static v1::GenerateRequest WithLora(int count, int steps = kSteps) {
    return Request(absl::StrCat("seed: 1 width: 32 height: 32 loras { name: 'ink' } steps: ", steps,
                                " count: ", count));
  }

  static std::function<void(const v1::Progress&)> After(int steps, std::function<void()> act) {
    return [steps, act = std::move(act)](const v1::Progress& progress) mutable {
      if (act && progress.completed_steps() >= steps) std::exchange(act, nullptr)();
    };
  }

  static void ExpectSame(const Reply& reply, const Reply& expected) {
    ASSERT_TRUE(reply.status.ok()) << reply.status;
    for (const auto& [index, image] : reply.files)
      EXPECT_GT(Psnr(image, expected.files.at(index)), kSameImage) << index;
  }

  ScratchFolder folder;
  fs::path file = folder / "ink.safetensors";
  std::string flags = "--lora-dir " + folder.path().string();
};

TEST_F(ChangingLoras, RequestKeepsItsVersionOnEveryReplica) {
  const TestServer server(flags + " --parallel replica=2 --max-batch 1");
  CopyOver(Version(1));
  const Reply first = server.Generate(WithLora(6));
  ExpectSame(server.Generate(WithLora(6), After(kSteps, [&] { CopyOver(Version(-1)); })), first);
  EXPECT_LT(Psnr(server.Generate(WithLora(1)).files.at(0), first.files.at(0)), 50);

  CopyOver(Version(1));
  ExpectSame(server.Generate(WithLora(6), After(kSteps, [&] { fs::remove(file); })), first);
  CopyOver(Version(1).substr(0, 400));
  EXPECT_THAT(server.Generate(WithLora(1)).status.ToString(),
              HasSubstr("INVALID_ARGUMENT: lora ink.safetensors: is truncated"));
  EXPECT_EQ(server.Metric("tessera_group_restarts_total"), 0);
}

TEST_F(ChangingLoras, VersionsShareNoAdapterAndAReplayTakesNoOther) {
  const TestServer server(flags + " --parallel cfg=2");
  const v1::GenerateRequest longer = WithLora(1, 4 * kSteps);
  CopyOver(Version(-1));
  const Reply second = server.Generate(WithLora(1));
  CopyOver(Version(1));
  const Reply first = server.Generate(longer);
  ExpectSame(server.Generate(longer, After(1,
                                           [&] {
                                             CopyOver(Version(-1));
                                             ExpectSame(server.Generate(WithLora(1)), second);
                                           })),
             first);

  CopyOver(Version(1));
  const auto kill_worker = [&] { kill(server.worker_pids()[0], SIGKILL); };
  ExpectSame(server.Generate(longer, After(1, kill_worker)), first);
  const Reply lost = server.Generate(WithLora(1, 500), After(1, [&] {
                                       CopyOver(Version(-1));
                                       kill_worker();
                                     }));
  EXPECT_THAT(lost.status.ToString(), HasSubstr("ABORTED: lora ink: its file was replaced"));
  ExpectSame(server.Generate(WithLora(1)), second);
}

}  // namespace
}  // namespace tessera::testing
