#include "common/files.h"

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

TEST(CheckWritable, NamesTheCause) {
  const ScratchFolder scratch;
  EXPECT_TRUE(CheckWritable(scratch / "new").ok());
  EXPECT_EQ(CheckWritable(scratch.path()).message(),
            "cannot write " + scratch.path().string() + ": Is a directory");
}

}  // namespace
}  // namespace tessera::testing
