// `tessera generate` among files that are already there.
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>
#include <thread>

#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <nlohmann/json.hpp>

#include "tests/client/fake_server.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

const FakeServer::Script kStills = {.task = v1::TASK_IMAGE};

CommandResult Generate(const FakeServer& server, const std::string& flags,
                       const std::vector<std::string>& variables = {},
                       const std::string& output = "") {
  return server.Run(absl::StrSplit("generate " + flags, ' ', absl::SkipEmpty()), variables, output);
}

// The requests of a command that must succeed.
std::vector<std::string> RequestsOf(const FakeServer& server, const std::string& flags) {
  const auto before = std::ssize(server.requests());
  const CommandResult result = Generate(server, flags);
  EXPECT_TRUE(result.ok) << result.err;
  const std::vector<std::string> all = server.requests();
  return {all.begin() + before, all.end()};
}

void ExpectRefused(const FakeServer& server, const std::string& flags, const std::string& words) {
  const size_t before = server.requests().size();
  const CommandResult result = Generate(server, flags);
  EXPECT_FALSE(result.ok) << flags;
  EXPECT_THAT(result.err, HasSubstr(words));
  EXPECT_EQ(server.requests().size(), before) << flags;
}

// A folder for PATH, whose ffmpeg runs `script` and then writes its last argument.
std::string WithFfmpeg(const ScratchFolder& programs, const std::string& script) {
  WriteFile(programs / "ffmpeg", "#!/bin/sh\ncase $* in *-version) exit;; esac\n" + script +
                                     "\nfor last; do :; done; echo video >\"${last#file:}\"\n");
  fs::permissions(programs / "ffmpeg", fs::perms::owner_all);
  return "PATH=" + programs.path().string() + ":/usr/bin:/bin";
}

TEST(Saving, TheDefaultNameTakesTheNextFreeNumber) {
  const FakeServer server(kStills);
  const ScratchFolder& folder = server.folder();
  RequestsOf(server, "");
  WriteFile(folder / "out.png", "old");
  WriteFile(folder / "out-002.png", "old");
  EXPECT_THAT(Generate(server, "--json").out, HasSubstr(R"("files":["out-001.png"])"));
  RequestsOf(server, "--count 2");
  EXPECT_THAT(NamesIn(folder.path()),
              ElementsAre("out-000.png", "out-001.png", "out-002.png", "out-003.png", "out.png"));
  EXPECT_EQ(ReadFile(folder / "out.png") + ReadFile(folder / "out-002.png"), "oldold");
  RequestsOf(server, "--overwrite");
  EXPECT_THAT(ReadFile(folder / "out.png"), StartsWith("\x89PNG"));

  const FakeServer video({});
  for (int run = 0; run < 2; ++run) RequestsOf(video, "");
  EXPECT_THAT(NamesIn(video.folder().path()), ElementsAre("out-001.webp", "out.webp"));
}

TEST(Saving, ANamedFileIsRefusedBeforeTheRequest) {
  const FakeServer stills(kStills);
  const FakeServer video({});
  for (const auto& [server, flags, name] : {std::tuple(&stills, "--out a.png", "a.png"),
                                            {&stills, "--out b.jpg --count 3", "b-002.jpg"},
                                            {&stills, "--out c%d.webp --count 2", "c1.webp"},
                                            {&stills, "--image in.png --out in.png", "in.png"},
                                            {&stills, "--preview p.png", "p.png"},
                                            {&video, "--out a.webp", "a.webp"},
                                            {&video, "--out a.mp4", "a.mp4"},
                                            {&video, "--out %d.png --count 2", "1-8.png"}}) {
    const ScratchFolder programs;
    const std::vector<std::string> variables = {WithFfmpeg(programs, "")};
    const size_t before = server->requests().size();
    WriteFile(server->folder() / name, "old");
    EXPECT_THAT(Generate(*server, flags, variables).err,
                AllOf(HasSubstr(std::string(name) + " exists"), HasSubstr("--overwrite")));
    EXPECT_EQ(server->requests().size(), before) << flags;
    EXPECT_EQ(ReadFile(server->folder() / name), "old");
    EXPECT_TRUE(Generate(*server, std::string(flags) + " --overwrite", variables).ok);
    EXPECT_NE(ReadFile(server->folder() / name), "old");
  }
}

TEST(Saving, APreviewReplacesOnlyItself) {
  const FakeServer server({.task = v1::TASK_IMAGE, .intruders = {"taken.png"}});
  EXPECT_THAT(Generate(server, "--preview taken.png").err, HasSubstr("no preview"));
  EXPECT_EQ(ReadFile(server.folder() / "taken.png"), "intruder");
  RequestsOf(server, "--preview p.png");
  EXPECT_EQ(ReadFile(server.folder() / "p.png"), "second");
  ExpectRefused(server, "--preview ./a.png --out a.png --overwrite", "the result goes there");
}

TEST(Saving, ALinkStandsForItsTarget) {
  const FakeServer server(kStills);
  fs::create_symlink("target", server.folder() / "link.png");
  RequestsOf(server, "--out link.png");
  EXPECT_THAT(ReadFile(server.folder() / "target"), StartsWith("\x89PNG"));
  ExpectRefused(server, "--out link.png", "link.png exists");
  RequestsOf(server, "--out link.png --overwrite");
  EXPECT_TRUE(fs::is_symlink(server.folder() / "link.png"));
}

TEST(Saving, AStreamNeedsNoOverwrite) {
  const FakeServer server(kStills);
  const ScratchFolder& folder = server.folder();
  const std::string png = Generate(server, "--out /dev/stdout").out;
  EXPECT_THAT(png, StartsWith("\x89PNG"));
  WriteFile(folder / "log", "old");
  EXPECT_TRUE(Generate(server, "--out /dev/fd/1", {}, ">>'" + (folder / "log").string() + "'").ok);
  EXPECT_EQ(ReadFile(folder / "log"), "old" + png);
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  std::jthread reader([&] { EXPECT_EQ(ReadFile(folder / "pipe"), png); });
  RequestsOf(server, "--out pipe");
  ExpectRefused(server, "--out pipe --count 2", "takes one file");
  ExpectRefused(server, "--out /dev/fd/1 --json", "where --json prints");
}

void ExpectBothFilesSurviveARace() {
  const FakeServer server({.task = v1::TASK_IMAGE, .intruders = {"out.png", "a-000.png"}});
  const ScratchFolder& folder = server.folder();
  EXPECT_THAT(Generate(server, "").err, HasSubstr("wrote out-001.png"));
  fs::remove(folder / "a-000.png");
  WriteFile(folder / "a-000.1.png", "old");
  const CommandResult named = Generate(server, "--out a.png --count 2");
  EXPECT_FALSE(named.ok);
  EXPECT_THAT(named.err,
              HasSubstr("a-000.png appeared meanwhile and is kept; the new one is a-000.2.png"));
  EXPECT_THAT(NamesIn(folder.path()), ElementsAre("a-000.1.png", "a-000.2.png", "a-000.png",
                                                  "a-001.png", "out-001.png", "out.png"));
  EXPECT_EQ(ReadFile(folder / "out.png") + ReadFile(folder / "a-000.png"), "intruderintruder");
  EXPECT_THAT(ReadFile(folder / "a-000.2.png"), StartsWith("\x89PNG"));
}

TEST(Saving, AFileThatAppearsMeanwhileIsKeptAndSoIsTheResult) { ExpectBothFilesSurviveARace(); }

TEST(Saving, TheSameWithoutHardLinksOrRenameNoReplace) {
  // The filter holds for this thread and the processes that it starts.
  std::jthread([] {
    std::array<sock_filter, 5> rules = {
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_renameat2, 2, 0),
         BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_linkat, 1, 0), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
         BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EINVAL)}};
    const sock_fprog filter = {5, rules.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    ExpectBothFilesSurviveARace();
  }).join();
}

TEST(PromptLists, ARepeatedOneMakesOnlyWhatIsMissing) {
  for (const std::string out : {"", " --out out.png"}) {
    const FakeServer server(kStills);
    const ScratchFolder& folder = server.folder();
    const std::string flags = "--prompts p.txt --concurrency 1 --count 4 --seed 100" + out;
    WriteFile(folder / "p.txt", "sea\nhills\n");
    RequestsOf(server, flags);
    WriteFile(folder / "out-000.png", "retouched");
    for (const char* name : {"out-004.png", "out-006.png", "out-007.png"})
      fs::remove(folder / name);
    WriteFile(folder / "p.txt", "sea\r\n\r\nhills\r\nsnow\r\n");
    EXPECT_THAT(RequestsOf(server, flags + " --priority low"),
                ElementsAre(HasSubstr(R"("hills" seed: 104 count: 1)"),
                            HasSubstr(R"("hills" seed: 106 count: 2)"),
                            HasSubstr(R"("snow" seed: 108 count: 4)")));
    EXPECT_EQ(ReadFile(folder / "out-000.png"), "retouched");
    EXPECT_EQ(NamesIn(folder.path()).size(), 14);

    const CommandResult again = Generate(server, flags + " --json");
    EXPECT_THAT(again.err, HasSubstr("12 of 12 are there"));
    const std::vector<std::string> lines = absl::StrSplit(again.out, '\n', absl::SkipEmpty());
    ASSERT_EQ(lines.size(), 3);
    EXPECT_EQ(nlohmann::json::parse(lines[1])["outputs"][2].dump(),
              R"({"existing":true,"files":["out-006.png"],"height":32,"seed":106,"width":32})");
    EXPECT_EQ(server.requests().size(), 5);
    EXPECT_EQ(RequestsOf(server, flags + " --overwrite").size(), 3);
  }
}

TEST(PromptLists, AnotherRequestsFileIsNeverTakenForALines) {
  const FakeServer server(kStills);
  const ScratchFolder& folder = server.folder();
  const std::string flags = "--prompts p.txt --out é\"\n%d.png";
  WriteFile(folder / "p.txt", "sea\nhills\n");
  RequestsOf(server, flags);
  ExpectRefused(server, flags + " --steps 9", "0.png exists, and is not what line 1 made");
  WriteFile(folder / "p.txt", "snow\nsea\nhills\n");
  ExpectRefused(server, flags, "(and 1 more)");
  WriteFile(folder / "p.txt", "sea\nred hills\n");
  ExpectRefused(server, flags, "1.png exists, and is not what line 2 made");
  fs::remove(folder / "é\"\n1.png");
  WriteFile(folder / ".tessera-manifest", ReadFile(folder / ".tessera-manifest") + "\n12ab 7");
  EXPECT_THAT(RequestsOf(server, flags), ElementsAre(HasSubstr("red hills")));
  EXPECT_THAT(RequestsOf(server, flags), IsEmpty());

  RequestsOf(server, "--prompt snow --overwrite --out é\"\n0.png");
  ExpectRefused(server, flags, "0.png exists, and is not what line 1 made");
}

TEST(PromptLists, UnderTheDefaultNameLinesMayMove) {
  const FakeServer server(kStills);
  const ScratchFolder& folder = server.folder();
  WriteFile(folder / "out-000.png", "old");
  WriteFile(folder / "p.txt", "sea\nhills\n");
  RequestsOf(server, "--prompts p.txt");
  WriteFile(folder / "p.txt", "snow\nhills\nsea\nsea\n");
  EXPECT_THAT(RequestsOf(server, "--prompts p.txt --concurrency 1"),
              ElementsAre(HasSubstr("snow"), HasSubstr("sea")));
  EXPECT_THAT(RequestsOf(server, "--prompts p.txt"), IsEmpty());
  EXPECT_EQ(ReadFile(folder / "out-000.png"), "old");
  EXPECT_TRUE(fs::exists(folder / "out-004.png"));
}

TEST(PromptLists, AVideoThatLacksFramesIsFinishedWithItsOwnSeed) {
  const FakeServer server({.cuts = {4}, .failure = grpc::INTERNAL});
  WriteFile(server.folder() / "p.txt", "sea\n");
  EXPECT_FALSE(Generate(server, "--prompts p.txt --out %d.png").ok);
  WriteFile(server.folder() / "0-3.png", "retouched");
  const std::string first = server.requests().at(0);
  EXPECT_THAT(RequestsOf(server, "--prompts p.txt --out %d.png"), ElementsAre(first));
  EXPECT_EQ(ReadFile(server.folder() / "0-3.png"), "retouched");
  EXPECT_TRUE(fs::exists(server.folder() / "0-8.png"));
}

TEST(PromptLists, CtrlCWaitsForTheFileInHandAndLeavesNoDraft) {
  const FakeServer server({});
  const ScratchFolder programs;
  const std::string flags = "--prompts p.txt --concurrency 1 --out %d.mp4";
  WriteFile(server.folder() / "p.txt", "sea\nhills\n");
  const std::string path = WithFfmpeg(programs, "kill -INT $PPID; sleep 0.3");
  const std::string temporary = "TMPDIR=" + server.folder().path().string();
  EXPECT_FALSE(Generate(server, flags, {"--default-signal=INT", path, temporary}).ok);
  EXPECT_THAT(NamesIn(server.folder().path()), ElementsAre(".tessera-manifest", "0.mp4", "p.txt"));
  EXPECT_TRUE(Generate(server, flags, {WithFfmpeg(programs, "")}).ok);
  EXPECT_THAT(server.requests(), ElementsAre(HasSubstr("sea"), HasSubstr("hills")));
}

TEST(PromptLists, AFullDiskStopsTheRestAndCancelsWhatRuns) {
  for (const bool of_json : {false, true}) {
    const FakeServer server({.task = v1::TASK_IMAGE, .endless_prompt = "slow"});
    WriteFile(server.folder() / "p.txt", "sea\nslow\nhills\nsnow\n");
    if (!of_json) fs::create_symlink("/dev/full", server.folder() / "0.png");
    const CommandResult result =
        Generate(server, "--prompts p.txt --concurrency 2 --json --out %d.png", {},
                 of_json ? ">/dev/full" : "");
    EXPECT_FALSE(result.ok);
    EXPECT_THAT(result.err, AllOf(HasSubstr("No space left on device; "),
                                  HasSubstr("those from line 3 on were not tried")));
    EXPECT_EQ(server.requests().size(), 2);
    EXPECT_FALSE(server.gave_up());
  }
}

TEST(PromptLists, AFailingFfmpegStopsTheRest) {
  const FakeServer server({});
  const ScratchFolder programs;
  WriteFile(server.folder() / "p.txt", "sea\nhills\n");
  EXPECT_FALSE(Generate(server, "--prompts p.txt --concurrency 1 --out %d.mp4",
                        {WithFfmpeg(programs, "exit 1")})
                   .ok);
  EXPECT_EQ(server.requests().size(), 1);
}

}  // namespace
}  // namespace tessera::testing
