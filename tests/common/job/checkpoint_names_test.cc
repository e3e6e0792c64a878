#include "common/job/checkpoint_names.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tessera {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<std::string> Titled(const std::string& title, const std::vector<std::string>& names) {
  v1::ModelList models;
  for (const std::string& name : names) models.add_models()->set_name(name);
  return CheckpointsNamed(title, models);
}

TEST(CheckpointNames, PassOverTheExtensionTheHashAndFoldersThatOneSideLacks) {
  for (const char* title : {"xl/Pony", "xl\\Pony.safetensors [67ab2fd8ec]", "pony.CKPT",
                            "C:\\models\\XL\\Pony.safetensors"}) {
    EXPECT_THAT(Titled(title, {"base", "xl/Pony", "xl/My Pony"}), ElementsAre("xl/Pony")) << title;
  }
}

TEST(CheckpointNames, TakeTheClosestOfSeveral) {
  const std::vector<std::string> names = {"ink", "Ink", "a/ink", "b/ink", "ink.gguf"};
  for (const std::string& name : names) EXPECT_THAT(Titled(name, names), ElementsAre(name));
  EXPECT_THAT(Titled("Ink.safetensors", names), ElementsAre("Ink"));
  EXPECT_THAT(Titled("all/B/ink.safetensors", names), ElementsAre("b/ink"));
  EXPECT_THAT(Titled("ink.ckpt", {"a/ink", "ink"}), ElementsAre("ink"));
  EXPECT_THAT(Titled("ink.ckpt", {"a/ink", "b/ink"}), ElementsAre("a/ink", "b/ink"));
}

TEST(CheckpointNames, NeverStandForAnotherOfSeveral) {
  for (const char* title : {"b/ink", "nk", "wash [v5]", "wash", "", " [0123456789]"})
    EXPECT_THAT(Titled(title, {"a/ink", "wash [v6]"}), IsEmpty()) << title;
}

TEST(CheckpointNames, KnowALoneModelByItsFile) {
  EXPECT_THAT(Titled("b/ink.safetensors", {"a/ink"}), ElementsAre("a/ink"));
  EXPECT_THAT(Titled("wash", {"a/ink"}), IsEmpty());
}

}  // namespace
}  // namespace tessera
