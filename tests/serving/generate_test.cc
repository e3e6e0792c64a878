#include <future>
#include <string>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "common/launch/gpu_host.h"
#include "tests/support/images.h"
#include "tests/support/test_server.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Case {
  const char* name;
  const char* flags;
  double least_psnr = kSameImage;
};

class LayoutTest : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (absl::StrContains(GetParam().flags, "cuda") && !HasGpu()) {
      GTEST_SKIP() << "there is no GPU";
    }
  }
};

TEST_P(LayoutTest, ConcurrentClientsEachGetDiffusersImage) {
  const TestServer server(GetParam().flags);
  const std::vector<std::string> names = {"odd", "strip", "odd", "defaults", "strip", "strip"};
  std::vector<std::future<Reply>> replies(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    replies[i] =
        std::async(std::launch::async, [&, i] { return server.Generate(GoldenRequest(names[i])); });
  }
  for (size_t i = 0; i < names.size(); ++i) {
    Reply reply = replies[i].get();
    ASSERT_TRUE(reply.status.ok()) << reply.status;
    EXPECT_GT(Psnr(reply.files[0], GoldenImage(names[i])), GetParam().least_psnr) << names[i];
  }
}

const auto kLayoutName = [](const auto& info) { return info.param.name; };

INSTANTIATE_TEST_SUITE_P(
    Cpu, LayoutTest,
    ::testing::Values(
        Case{"OneWorker", ""}, Case{"Fp16", "--dtype fp16", 40}, Case{"Fp8", "--dtype fp8", 27},
        Case{"Bf16WithFp8", "--dtype bf16 --quantize fp8", 25},
        Case{"WarmedUp", "--parallel cfg=2,pipeline=2 --warmup-sizes 64x64,40x24"},
        Case{"Replicas", "--parallel replica=2"}, Case{"Cfg", "--parallel cfg=2"},
        Case{"Pipeline", "--parallel pipeline=2"},
        Case{"DeepPipeline", "--parallel pipeline=4 --max-batch 1"},
        Case{"Patch", "--parallel patch=3 --warmup-steps 0"},
        Case{"Sequence", "--parallel sequence=3"},
        Case{"Tensor", "--parallel pipeline=2,tensor=3 --partition profile --micro-batches 3"},
        Case{"Sharded", "--parallel cfg=2,patch=2 --patch-mode full_sync --shard-weights"},
        Case{"Together", "--parallel cfg=2,pipeline=2,patch=2 --patch-mode full_sync"}),
    kLayoutName);

// Every rank is on the first GPU.
INSTANTIATE_TEST_SUITE_P(
    Cuda, LayoutTest,
    ::testing::Values(
        Case{"Fp32", "--device cuda --dtype fp32"}, Case{"Fp16", "--device cuda", 40},
        Case{"Fp8", "--device cuda --dtype fp8", 27},
        Case{"WarmedUp", "--device cuda --dtype fp32 --warmup-sizes 256x256"},
        Case{"NoGraphs", "--device cuda --dtype fp32 --no-cuda-graphs"},
        Case{"Cfg", "--device cuda --dtype fp32 --devices 0,0 --parallel cfg=2"},
        Case{"CfgFp16", "--device cuda --devices 0,0 --parallel cfg=2", 40},
        Case{"Pipeline", "--device cuda --dtype fp32 --devices 0,0,0 --parallel pipeline=3"},
        Case{"Patch",
             "--device cuda --dtype fp32 --devices 0,0 --parallel patch=2 --patch-mode full_sync"},
        Case{"Sequence",
             "--device cuda --dtype fp32 --devices 0,0,0,0 --parallel sequence=2,tensor=2"},
        Case{"Tensor", "--device cuda --dtype fp32 --devices 0,0 --parallel tensor=2"},
        Case{"Sharded",
             "--device cuda --dtype fp32 --devices 0,0 --parallel cfg=2 --shard-weights"}),
    kLayoutName);

TEST(Generate, DisplacedPatchesOverNcclGiveTheCpusImage) {
  if (!HasGpu()) GTEST_SKIP() << "there is no GPU";
  const std::string flags = "--parallel patch=2 --patch-mode corrected_async_gn --dtype fp32";
  Reply cpu = TestServer(flags).Generate(GoldenRequest("defaults"));
  Reply gpu =
      TestServer(flags + " --device cuda --devices 0,0").Generate(GoldenRequest("defaults"));
  EXPECT_GT(Psnr(gpu.files[0], cpu.files[0]), kSameImage);
}

TEST(Generate, DisplacedImageDoesNotDependOnItsBatch) {
  const TestServer server("--parallel patch=2 --patch-mode corrected_async_gn --warmup-steps 1");
  const v1::GenerateRequest request =
      Request("prompt: 'green hills' seed: 1 steps: 40 width: 128 height: 128");
  Reply alone = server.Generate(request);

  std::future<Reply> visitor;
  Reply in_batch = server.Generate(request, [&](const v1::Progress& progress) {
    if (progress.completed_steps() != 3) return;
    visitor = std::async(std::launch::async, [&] {
      return server.Generate(Request("prompt: 'sea' steps: 8 guidance: 1 width: 128 height: 128"));
    });
  });
  EXPECT_TRUE(visitor.get().status.ok());
  EXPECT_GT(server.Metric("tessera_batch_size_images_sum"),
            server.Metric("tessera_batch_size_images_count"));
  EXPECT_GT(Psnr(in_batch.files[0], alone.files[0]), kSameImage);
}

TEST(Generate, StreamsProgressThenImagesWithSeedsAndTimings) {
  const TestServer server;
  v1::GenerateRequest request = GoldenRequest("odd");
  server.Generate(request);  // Until memory has been measured, images start one by one.
  request.set_seed(6);
  request.set_count(2);
  Reply reply = server.Generate(request);

  std::vector<int> completed;
  for (const v1::Progress& progress : reply.progress) {
    completed.push_back(progress.completed_steps());
    EXPECT_EQ(progress.total_steps(), 14);
  }
  EXPECT_THAT(completed, ElementsAre(0, 2, 4, 6, 8, 10, 12, 14));
  EXPECT_EQ(reply.images[0].seed(), 6);
  EXPECT_EQ(reply.images[1].seed(), 7);
  EXPECT_GT(Psnr(reply.files[1], GoldenImage("odd")), kSameImage);
  const v1::Timings& timings = reply.images[1].timings();
  EXPECT_GT(timings.text_encode_seconds(), 0);
  EXPECT_GT(timings.denoise_seconds(), 0);
  EXPECT_GT(timings.decode_seconds(), 0);
  EXPECT_GT(timings.image_encode_seconds(), 0);
  EXPECT_EQ(reply.summary.settings().steps(), 7);
  EXPECT_THAT(reply.summary.warnings(), IsEmpty());
}

TEST(Generate, ReportedSeedMakesTheImageAgain) {
  const TestServer server;
  v1::GenerateRequest request = Request("prompt: 'dunes' steps: 2 width: 64 height: 64");
  Reply first = server.Generate(request);
  request.set_seed(first.images.at(0).seed());
  EXPECT_EQ(server.Generate(request).files.at(0), first.files[0]);
}

TEST(Generate, NoNegativePromptIsNotTheEmptyOne) {
  const TestServer server;
  v1::GenerateRequest request = Request("prompt: 'dunes' seed: 0 steps: 4 width: 64 height: 64");
  Reply without = server.Generate(request);
  request.set_negative_prompt("");
  EXPECT_LT(Psnr(server.Generate(request).files.at(0), without.files.at(0)), kSameImage);
}

TEST(Generate, WarnsOfWhatItDidNotRead) {
  const TestServer server;
  v1::GenerateRequest request = Request("negative_prompt: 'red' guidance: 1 steps: 1 width: 8");
  for (int word = 0; word < 80; ++word) request.mutable_prompt()->append("sea ");
  EXPECT_THAT(
      server.Generate(request).summary.warnings(),
      ElementsAre("prompt is longer than the text encoder reads: its last 5 tokens were cut "
                  "(to have all of it read, set prompt_syntax: --prompt-syntax webui)",
                  "negative_prompt has no effect at a guidance of 1 or less"));
}

TEST(Generate, TakesTheExtraStepThatDiffusersTakes) {
  const TestServer server;
  const Reply reply = server.Generate(Request("steps: 61 width: 8 height: 8"));
  EXPECT_EQ(reply.files.size(), 1);
  EXPECT_EQ(reply.progress.back().completed_steps(), 62);
  EXPECT_EQ(reply.progress.back().total_steps(), 62);
}

TEST(Generate, RefusesBadInputAndGoesOn) {
  const TestServer server;
  EXPECT_EQ(server.Generate(Request("width: 1081 height: 576")).status,
            absl::InvalidArgumentError(
                "size 1081x576: width must be a multiple of 8 (try 1080 or 1088)"));
  EXPECT_TRUE(server.Generate(GoldenRequest("strip")).status.ok());
}

TEST(Generate, OverflowIsAnErrorNotABlackImage) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  ReplaceInFile(model / "vae/config.json", "0.8465", "1e-44");
  const TestServer server(absl::StrCat("--model ", model.string()));
  const Reply reply = server.Generate(GoldenRequest("strip"));
  EXPECT_EQ(reply.status.code(), absl::StatusCode::kInternal);
  EXPECT_THAT(reply.status.ToString(), HasSubstr("not finite"));
  EXPECT_THAT(reply.files, IsEmpty());
}

TEST(Generate, RandomWeightsNeedNoFilesAndAreTheSameOnEveryRank) {
  const ScratchFolder scratch;
  const auto model = scratch.CopyPostcard();
  for (const auto& entry : std::filesystem::recursive_directory_iterator(model)) {
    if (entry.path().extension() == ".safetensors") std::filesystem::remove(entry);
  }
  const std::string flags = absl::StrCat("--random-weights --model ", model.string());
  Reply whole = TestServer(flags).Generate(GoldenRequest("odd"));
  Reply split = TestServer(flags + " --parallel cfg=2").Generate(GoldenRequest("odd"));
  EXPECT_GT(Psnr(split.files[0], whole.files[0]), kSameImage);
}

}  // namespace
}  // namespace tessera::testing
