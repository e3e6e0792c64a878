#include "client/cli/request_flags.h"

#include <gmock/gmock.h>

#include "common/base/limits.h"
#include "tests/support/files.h"

namespace tessera::cli {
namespace {

absl::StatusOr<v1::GenerateRequest> RequestFrom(const std::vector<std::string>& arguments) {
  CLI::App app;
  RequestFlags flags;
  flags.AddTo(app);
  flags.AddFormatTo(app);
  const absl::StatusOr<bool> parsed = ParseCommandLine(app, arguments);
  if (!parsed.ok()) return parsed.status();
  return flags.Request();
}

TEST(RequestFlags, LeavesDefaultsToTheServer) {
  EXPECT_EQ(RequestFrom({}).value().ByteSizeLong(), 0);
}

TEST(RequestFlags, ReadsImagesAndNumbers) {
  const testing::ScratchFolder scratch;
  const std::string binary("\xFF\0\r\n", 4);
  testing::WriteFile(scratch / "image", binary);
  testing::WriteFile(scratch / "mask", "white");
  const v1::GenerateRequest request =
      RequestFrom({"--image", scratch / "image", "--mask", scratch / "mask", "--strength", "0",
                   "--guidance-rescale", "0.5", "--clip-skip", "1", "--quality", "080", "--format",
                   "webp"})
          .value();
  EXPECT_EQ(request.image(), binary);
  EXPECT_EQ(request.mask(), "white");
  EXPECT_TRUE(request.has_strength());
  EXPECT_EQ(request.guidance_rescale(), 0.5);
  EXPECT_EQ(request.clip_skip(), 1);
  EXPECT_EQ(request.quality(), 80);
  EXPECT_EQ(request.format(), "webp");
}

TEST(RequestFlags, KeepsAdaptersInOrder) {
  const testing::ScratchFolder scratch;
  const std::string file = scratch / "12:00 a=b.png";
  testing::WriteFile(file, "edges");
  const v1::GenerateRequest request =
      RequestFrom({"--lora", "[ink,v2]", "--control", "canny=" + file, "--lora", "a:b:-0.5",
                   "--control", "depth:0=" + file})
          .value();
  ASSERT_EQ(request.loras_size(), 2);
  EXPECT_EQ(request.loras(0).ShortDebugString(), R"(name: "[ink,v2]")");
  EXPECT_EQ(request.loras(1).ShortDebugString(), R"(name: "a:b" scale: -0.5)");
  ASSERT_EQ(request.controls_size(), 2);
  EXPECT_EQ(request.controls(0).ShortDebugString(), R"(name: "canny" image: "edges")");
  EXPECT_EQ(request.controls(1).ShortDebugString(), R"(name: "depth" image: "edges" scale: 0)");
}

TEST(RequestFlags, NamesWhatIsWrong) {
  const testing::ScratchFolder scratch;
  testing::WriteFile(scratch / "empty.png", "");
  testing::WriteFile(scratch / "huge.png", "");
  std::filesystem::resize_file(scratch / "huge.png", kMaxRequestBytes + 1);
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"--lora", "ink:0,8"}, "--lora ink:0,8: the scale must be a number"},
      {{"--lora", ":1"}, "--lora :1: must start with a name"},
      {{"--control", "edges.png"}, "--control edges.png: must be NAME[:SCALE]=FILE"},
      {{"--control", "canny=none.png"}, "--control: none.png: No such file or directory"},
      {{"--strength", "0.5"}, "--strength requires --image"},
      {{"--image", scratch / "empty.png"}, "empty.png: is empty"},
      {{"--image", scratch / "huge.png"}, "huge.png: is larger than the limit of"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_THAT(RequestFrom(arguments).status().ToString(), ::testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace tessera::cli
