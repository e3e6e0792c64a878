#include <filesystem>

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <webp/demux.h>

#include "common/base/child_process.h"
#include "common/media/image.h"
#include "tessera/client.h"
#include "tests/client/fake_server.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

int GreyOf(const fs::path& file) {
  return static_cast<uint8_t>(media::DecodeRgb(ReadFile(file), 1 << 20).value().pixels[0]);
}

// Checks that the folder that `result` names holds the first `frames` frames of `clip`.
void ExpectKept(const FakeServer& server, const std::string& words, int video, int frames,
                const CommandResult& result) {
  ASSERT_THAT(result.err, HasSubstr(words));
  const size_t start = result.err.find(words) + words.size();
  const fs::path folder =
      server.folder() / result.err.substr(start, result.err.find('\n', start) - start);
  EXPECT_EQ(NamesIn(folder).size(), frames);
  for (int frame = 0; frame < frames; ++frame) {
    EXPECT_EQ(GreyOf(folder / absl::StrFormat("%03d.png", frame)),
              FakeServer::FakeGrey(video, frame));
  }
}

TEST(Videos, RetriesDeliverEachFrameOnceAndInOrder) {
  const FakeServer server({.cuts = {2, 1, 4}});
  v1::GenerateRequest request;
  request.set_frames(3);
  request.set_count(2);
  std::vector<int> seen;
  const auto note = [&](const v1::Image& image, const std::string& /*file*/) {
    seen.push_back(10 * image.index() + image.frame());
    return absl::OkStatus();
  };
  EXPECT_TRUE(Client({server.address()}).Generate(request, {.on_image = note}).ok());
  EXPECT_THAT(seen, ElementsAre(0, 1, 2, 10, 11, 12));
  EXPECT_THAT(server.requests(), ::testing::Each(server.requests()[0]));
  EXPECT_THAT(server.requests()[0], HasSubstr("seed: "));
}

TEST(Videos, FramesAreNumberedFiles) {
  const FakeServer server({});
  const CommandResult one =
      server.Run({"generate", "--frames", "2", "--frame-rate", "8", "--out", "%03d.png"});
  EXPECT_THAT(one.err, HasSubstr("wrote 000.png to 001.png (32x32, 2 frames, seed"));
  EXPECT_THAT(server.requests()[0], HasSubstr("frames: 2 frame_rate: 8"));
  const CommandResult two = server.Run(
      {"generate", "--frames", "2", "--count", "2", "--seed", "5", "--out", "a%d.png", "--json"});
  EXPECT_THAT(NamesIn(server.folder().path()),
              ElementsAre("000.png", "001.png", "a0-0.png", "a0-1.png", "a1-0.png", "a1-1.png"));
  EXPECT_EQ(GreyOf(server.folder() / "a1-0.png"), FakeServer::FakeGrey(1, 0));
  const auto output = nlohmann::json::parse(two.out)["outputs"][1];
  EXPECT_EQ(output["seed"], 6);
  EXPECT_EQ(output["files"].dump(), R"(["a1-0.png","a1-1.png"])");
}

TEST(Videos, TheDefaultIsAnAnimatedWebpAtTheModelsFrameRate) {
  const FakeServer server({.cuts = {4}});
  ASSERT_TRUE(server.Run({"generate"}).ok);
  const std::string file = ReadFile(server.folder() / "out.webp");
  const WebPData data = {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  WebPAnimDecoder* decoder = WebPAnimDecoderNew(&data, nullptr);
  ASSERT_NE(decoder, nullptr);
  std::vector<int> ends;
  uint8_t* pixels = nullptr;
  for (int end = 0; WebPAnimDecoderGetNext(decoder, &pixels, &end) != 0; ends.push_back(end)) {
    EXPECT_NEAR(pixels[0], FakeServer::FakeGrey(0, static_cast<int>(ends.size())), 2);
  }
  WebPAnimDecoderDelete(decoder);
  EXPECT_THAT(ends, ElementsAre(42, 83, 125, 167, 208, 250, 292, 333, 375));
}

TEST(Videos, AnMp4TakesAnyName) {
  const FakeServer server({});
  const std::string name = "-y pipe:é $(a) 'b' 5%s.MP4";
  const CommandResult result = server.Run({"generate", "--frame-rate", "3", "--out=" + name});
  ASSERT_TRUE(result.ok) << result.err;
  ASSERT_THAT(NamesIn(server.folder().path()), ElementsAre(name));
  const absl::StatusOr<std::string> log =
      OutputOf({"/usr/bin/env", "ffmpeg", "-nostdin", "-i", server.folder() / name,
                server.folder() / "%d.png"});
  ASSERT_TRUE(log.ok()) << log.status();
  EXPECT_THAT(*log, HasSubstr("Duration: 00:00:03.00"));
  EXPECT_THAT(*log, HasSubstr("yuv420p"));
  EXPECT_EQ(NamesIn(server.folder().path()).size(), 10);
  EXPECT_NEAR(GreyOf(server.folder() / "9.png"), FakeServer::FakeGrey(0, 8), 3);
}

TEST(Videos, WhatCannotBeSavedIsNotAskedFor) {
  const FakeServer video({});
  EXPECT_THAT(video.Run({"generate", "--out", "a.mp4"}, {"PATH=/nonexistent"}).err,
              HasSubstr("an .mp4 needs ffmpeg on the PATH"));
  fs::create_directory(video.folder() / "8.png");
  EXPECT_THAT(video.Run({"generate", "--out", "%d.png"}).err, HasSubstr("8.png: Is a directory"));
  EXPECT_THAT(video.requests(), IsEmpty());
  const FakeServer stills({.task = v1::TASK_IMAGE});
  EXPECT_THAT(stills.Run({"generate", "--out", "a.mp4"}).err, HasSubstr("with a video model"));
  EXPECT_THAT(stills.requests(), IsEmpty());
}

TEST(Videos, AFailingFfmpegLosesNoFrameAndNoOldFile) {
  const FakeServer server({});
  const ScratchFolder programs;
  WriteFile(programs / "ffmpeg",
            "#!/bin/sh\ncase $* in *-version) ;; *) echo no encoder; exit 1;; esac\n");
  fs::permissions(programs / "ffmpeg", fs::perms::owner_all);
  WriteFile(server.folder() / "0.mp4", "old");
  const CommandResult result =
      server.Run({"generate", "--count", "2", "--out", "%d.mp4", "--overwrite"},
                 {"PATH=" + programs.path().string()});
  EXPECT_FALSE(result.ok);
  EXPECT_THAT(result.err, HasSubstr("ffmpeg failed: no encoder"));
  ExpectKept(server, "0.mp4 was not written; its 9 frames are in ", 0, 9, result);
  ExpectKept(server, "1.mp4 was not written; its 9 frames are in ", 1, 9, result);
  EXPECT_EQ(ReadFile(server.folder() / "0.mp4"), "old");
}

TEST(Videos, AVideoThatBreaksOffKeepsItsFrames) {
  const FakeServer server({.cuts = {4}, .failure = grpc::INTERNAL});
  const CommandResult result = server.Run({"generate", "--json"});
  EXPECT_FALSE(result.ok);
  EXPECT_EQ(nlohmann::json::parse(result.out)["error"], "INTERNAL: cut");
  ExpectKept(server, "out.webp was not written; its 4 frames are in ", 0, 4, result);
}

TEST(Videos, APromptsFileGivesAVideoAndALineOfJsonEach) {
  const FakeServer server({});
  WriteFile(server.folder() / "p.txt", "sea\n\n\"hills\"\n");
  const CommandResult result =
      server.Run({"generate", "--prompts", "p.txt", "--concurrency", "1", "--json"});
  EXPECT_THAT(NamesIn(server.folder().path()),
              ElementsAre(".tessera-manifest", "out-000.webp", "out-001.webp", "p.txt"));
  const std::vector<std::string> lines = absl::StrSplit(result.out, '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 2);
  const auto second = nlohmann::json::parse(lines[1]);
  EXPECT_EQ(second["line"], 3);
  EXPECT_EQ(second["prompt"], "\"hills\"");
  EXPECT_EQ(second["outputs"][0]["files"][0], "out-001.webp");
}

TEST(Videos, BenchCountsVideosAndNotFrames) {
  const FakeServer server({});
  const auto report = nlohmann::json::parse(server.Run({"bench", "--frames", "17", "--json"}).out);
  EXPECT_EQ(report["frames"], 17);
  EXPECT_EQ(report["milliseconds"]["decode"]["p50"], 250);
  EXPECT_DOUBLE_EQ(report["frames_per_second"], 17 * report["clips_per_second"].get<double>());
  EXPECT_THAT(server.Run({"bench"}).out, HasSubstr("frames a second"));
  EXPECT_THAT(server.Run({"bench", "--top-k", "4"}).err, HasSubstr("--top-k does not apply"));
}

}  // namespace
}  // namespace tessera::testing
