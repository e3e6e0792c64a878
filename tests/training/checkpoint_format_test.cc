#include "worker/training/checkpoint_format.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

class CheckpointFormatTest : public ::testing::Test {
 protected:
  // Empty if a file with these bytes is read.
  std::string RefusalOf(const std::string& bytes) const try {
    WriteFile(file_, bytes);
    training::ReadCheckpoint(file_, *weights::Checkpoint::Random());
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }

  std::string Written() const {
    weights::DraftFile draft(file_);
    training::WriteCheckpoint(draft, {.tensors = {{"weights/a", at::arange(6.).view({2, 3})}},
                                      .history = {.losses = {2, 1}},
                                      .metadata = {{"--seed", "7"}}});
    return ReadFile(file_);
  }

  ScratchFolder folder_;
  std::filesystem::path file_ = folder_ / "run.checkpoint";
};

TEST_F(CheckpointFormatTest, AChangeToAnyByteIsRefusedByName) {
  const std::string whole = Written();
  ASSERT_EQ(RefusalOf(whole), "");
  for (size_t place = 0; place < whole.size(); ++place) {
    // The second makes a 1 of the version, which then needs no checksum.
    for (const int bits : {1, 3}) {
      std::string changed = whole;
      changed[place] = static_cast<char>(changed[place] ^ bits);
      EXPECT_THAT(RefusalOf(changed), StartsWith(file_.string() + ": ")) << place;
    }
    const std::string refusal = RefusalOf(whole.substr(0, place));
    EXPECT_THAT(refusal, HasSubstr("is damaged")) << place;
    EXPECT_THAT(refusal, ::testing::Not(HasSubstr("download")));
  }
}

TEST_F(CheckpointFormatTest, ZeroedPagesOfVersion1AreRefused) {
  constexpr size_t kPage = 4096;
  const std::string whole = ReadFile(kTestData / "version1.checkpoint");
  ASSERT_EQ(RefusalOf(whole), "");
  for (size_t place = 0; place + kPage <= whole.size(); place += 3 * kPage) {
    EXPECT_THAT(RefusalOf(std::string(whole).replace(place, kPage, kPage, '\0')),
                HasSubstr("is damaged"))
        << place;
  }
  EXPECT_THAT(RefusalOf(std::string(whole).replace(whole.size() - 4, 4, 4, '\xFF')),
              HasSubstr("is damaged"));
}

TEST_F(CheckpointFormatTest, ADraftIsExclusiveAndChangesNothingUntilItIsCommitted) {
  const std::string whole = Written();
  {
    weights::DraftFile draft(file_);
    draft.Append("half");
    EXPECT_THROW(weights::DraftFile{file_}, weights::WriteError);
    EXPECT_EQ(ReadFile(weights::DraftOf(file_)), "half");
  }
  EXPECT_EQ(ReadFile(file_), whole);
  EXPECT_FALSE(std::filesystem::exists(weights::DraftOf(file_)));

  weights::DraftFile draft(file_);
  draft.Reserve(100);
  draft.Append("new");
  draft.Commit();
  EXPECT_EQ(ReadFile(file_), "new");
}

}  // namespace
}  // namespace tessera::testing
