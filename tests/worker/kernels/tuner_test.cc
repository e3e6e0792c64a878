#include "worker/kernels/tuner.h"

#include <c10/util/Exception.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

using kernels::Tuner;

class TunerTest : public ::testing::Test {
 protected:
  Tuner Make() {
    return Tuner({.file = file,
                  .seconds =
                      [this](const Tuner::Work& work) {
                        work();
                        return seconds.at(tried.back());
                      },
                  .can_time = [this] { return can_time; },
                  .warn = [this](const std::string& message) { warnings.push_back(message); }});
  }

  std::string Choose(Tuner& tuner, const std::string& layer = "linear") {
    return tuner.Choose(
        layer, [&] { return ways; },
        [&](const std::string& way) {
          tried.push_back(way);
          while_timing();
          if (way == "greedy") C10_THROW_ERROR(OutOfMemoryError, "no room");
          return seconds.contains(way);
        });
  }

  std::string ChooseAfterRestart() {
    Tuner tuner = Make();
    return Choose(tuner);
  }

  ScratchFolder scratch;
  std::filesystem::path file = scratch / "kernels/card.txt";
  std::vector<kernels::Way> ways = {{"a"}, {"ab"}, {"plain"}};
  std::map<std::string, double> seconds = {{"a", 3}, {"ab", 1}, {"plain", 2}};
  bool can_time = true;
  std::function<void()> while_timing = [] {};
  std::vector<std::string> tried;
  std::vector<std::string> warnings;
};

TEST_F(TunerTest, TakesTheFastestThatRunsThoughItBeThePlainOne) {
  ways = {{"a"}, {"refused"}, {"greedy"}, {"unlikely", false}, {"plain"}};
  seconds["unlikely"] = 0;
  EXPECT_EQ(ChooseAfterRestart(), "plain");
  EXPECT_THAT(tried, ::testing::Not(::testing::Contains("unlikely")));
}

TEST_F(TunerTest, ARestartRepeatsTheChoiceWithoutTiming) {
  EXPECT_EQ(ChooseAfterRestart(), "ab");
  tried.clear();
  seconds["a"] = 0;
  Tuner restarted = Make();
  EXPECT_EQ(Choose(restarted), "ab");
  EXPECT_TRUE(tried.empty());
  EXPECT_EQ(Choose(restarted, "linear bias"), "a");
}

TEST_F(TunerTest, OfTwoThatTimeAtOnceTheFirstToFinishSettlesIt) {
  while_timing = [&] {
    std::filesystem::create_directories(file.parent_path());
    WriteFile(file, "linear\tplain.");
  };
  EXPECT_EQ(ChooseAfterRestart(), "plain");
}

TEST_F(TunerTest, PassesOverALineCutShortAndAWayThatIsGone) {
  std::filesystem::create_directories(file.parent_path());
  WriteFile(file, "linear\tgone.\nlinear\ta");
  EXPECT_EQ(ChooseAfterRestart(), "ab");
  seconds["plain"] = 0;
  EXPECT_EQ(ChooseAfterRestart(), "ab");
}

TEST_F(TunerTest, InACaptureTakesTheLikeliestAndKeepsNothing) {
  Tuner tuner = Make();
  can_time = false;
  EXPECT_EQ(Choose(tuner), "a");
  EXPECT_TRUE(tried.empty());
  can_time = true;
  EXPECT_EQ(Choose(tuner), "ab");
}

TEST_F(TunerTest, WarnsOnceIfItCannotKeepItsChoices) {
  WriteFile(scratch / "kernels", "a file in the folder's place");
  Tuner tuner = Make();
  EXPECT_EQ(Choose(tuner), "ab");
  EXPECT_EQ(Choose(tuner, "conv"), "ab");
  EXPECT_THAT(warnings, ::testing::ElementsAre(::testing::HasSubstr("TESSERA_CACHE")));
}

}  // namespace
}  // namespace tessera::testing
