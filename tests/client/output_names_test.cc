#include "client/cli/output_names.h"

#include <gtest/gtest.h>

namespace tessera::cli {
namespace {

std::string NameOf(const std::string& pattern, int count, int index) {
  return OutputNames::Parse(pattern, count).value().For(index);
}

TEST(OutputNames, FillsInTheIndex) {
  EXPECT_EQ(NameOf("a/%03d.png", 1, 0), "a/000.png");
  EXPECT_EQ(NameOf("sea%d.png", 20, 12), "sea12.png");
}

TEST(OutputNames, NumbersSeveralImagesSoThatNoneIsOverwritten) {
  EXPECT_EQ(NameOf("out.png", 1, 0), "out.png");
  EXPECT_EQ(NameOf("out.png", 2, 1), "out-001.png");
  EXPECT_EQ(NameOf("v1.2/out", 2, 1), "v1.2/out-001");
}

TEST(OutputNames, NoTwoFramesShareAName) {
  EXPECT_EQ(OutputNames::Parse("%03d.png", 1, 9).value().For(0, 8), "008.png");
  EXPECT_EQ(OutputNames::Parse("a.jpg", 1, 9).value().For(0, 8), "a-008.jpg");
  EXPECT_EQ(OutputNames::Parse("%02d.png", 2, 9).value().For(1, 8), "01-08.png");
}

TEST(OutputNames, AContainerHoldsAllOfAVideosFrames) {
  EXPECT_EQ(OutputNames::Parse("a.MP4", 1, 9).value().For(0, 8), "a.MP4");
  const OutputNames names = OutputNames::Parse("a.webp", 2, 9).value();
  EXPECT_EQ(names.For(1, 8), "a-001.webp");
  EXPECT_EQ(names.format(), "png");  // So that the frames lose nothing on their way.
}

TEST(OutputNames, OtherPercentSignsAreText) {
  EXPECT_EQ(NameOf("%s%n 5%.png", 1, 0), "%s%n 5%.png");
}

TEST(OutputNames, RefusesANameThatPromisesAnotherFormat) {
  EXPECT_EQ(OutputNames::Parse("a.GIF", 1).status().message(),
            "--out a.GIF: end the name in .png, .jpg, .webp or, with a video model, .mp4");
  EXPECT_FALSE(OutputNames::Parse("a.mp4", 1).ok());
  EXPECT_FALSE(OutputNames::Parse("a.mov", 1, 9).ok());
}

TEST(OutputNames, TheExtensionChoosesTheFormat) {
  EXPECT_EQ(OutputNames::Parse("a.JPG", 1).value().format(), "jpeg");
  EXPECT_EQ(OutputNames::Parse("%03d.jpeg", 2).value().format(), "jpeg");
  EXPECT_EQ(OutputNames::Parse("a.webp", 2).value().format(), "webp");
  EXPECT_EQ(OutputNames::Parse("/dev/stdout", 1).value().format(), "png");
}

}  // namespace
}  // namespace tessera::cli
