#include "common/base/files.h"

#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

TEST(WriteWhole, ReplacesAFileAndLeavesNoDraft) {
  const ScratchFolder scratch;
  WriteFile(scratch / "a", "the old text");
  ASSERT_TRUE(WriteWhole(scratch / "a", "new").ok());
  EXPECT_EQ(ReadFile(scratch / "a"), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

TEST(WriteWhole, KeepsALink) {
  const ScratchFolder scratch;
  std::filesystem::create_symlink(scratch / "target", scratch / "link");
  ASSERT_TRUE(WriteWhole(scratch / "link", "new").ok());
  EXPECT_TRUE(std::filesystem::is_symlink(scratch / "link"));
  EXPECT_EQ(ReadFile(scratch / "target"), "new");
}

TEST(WriteWhole, WritersInOneFolderDoNotShareADraft) {
  const ScratchFolder scratch;
  std::vector<std::jthread> writers;
  for (const std::string name : {"a", "b", "c", "d"}) {
    writers.emplace_back([&scratch, name] {
      for (int round = 0; round < 50; ++round) {
        ASSERT_TRUE(WriteWhole(scratch / name, name).ok());
        ASSERT_EQ(ReadFile(scratch / name), name);
      }
    });
  }
}

TEST(WriteNew, OfManyWritersOneWins) {
  const ScratchFolder scratch;
  std::vector<absl::Status> outcomes(8);
  std::vector<std::jthread> writers(outcomes.size());
  for (size_t i = 0; i < writers.size(); ++i) {
    writers[i] = std::jthread([&, i] { outcomes[i] = WriteNew(scratch / "a", std::to_string(i)); });
  }
  writers.clear();
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const bool won = ReadFile(scratch / "a") == std::to_string(i);
    EXPECT_EQ(outcomes[i].code(), won ? absl::StatusCode::kOk : absl::StatusCode::kAlreadyExists);
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

TEST(CheckWritable, NamesTheCause) {
  const ScratchFolder scratch;
  EXPECT_TRUE(CheckWritable(scratch / "new").ok());
  EXPECT_EQ(CheckWritable(scratch.path()).message(),
            "cannot write " + scratch.path().string() + ": Is a directory");
}

}  // namespace
}  // namespace tessera::testing
