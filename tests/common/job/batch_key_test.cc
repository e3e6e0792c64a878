#include "common/job/batch_key.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace tessera {
namespace {

BatchKey KeyFor(const std::string& request, const Layout& layout = {}) {
  JobSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(request, spec.mutable_generate()));
  return {spec, layout};
}

TEST(BatchKey, IgnoresWhatBelongsToARow) {
  EXPECT_EQ(KeyFor("prompt: 'a' seed: 1 steps: 9 guidance: 7 scheduler: 'ddim' cache_interval: 3 "
                   "cache_threshold: 0.1 image: 'x' controls { name: 'edges' scale: 2 }")
                .At(5),
            KeyFor("controls { name: 'edges' }").At(0));
}

TEST(BatchKey, DiffersForWhatAPassHasOnce) {
  std::set<std::string> keys;
  for (const char* request : {"", "width: 8", "height: 8", "frames: 9", "loras { name: 'a' }",
                              "loras { name: 'a' scale: 2 }", "controls { name: 'a' }"}) {
    EXPECT_TRUE(keys.insert(KeyFor(request).At(0)).second) << request;
  }
  for (const BatchKey::RowFacts& row :
       std::vector<BatchKey::RowFacts>{{},
                                       {.backbone = "refiner"},
                                       {.input = {3, 1}},
                                       {.conditioning = {{"text", {{77, 8}}}}},
                                       {.conditioning = {{"text", {{154, 8}}}}},
                                       {.lora_digest = 1}}) {
    EXPECT_TRUE(keys.insert(KeyFor("").At(0, row)).second);
  }
  const BatchKey displaced = KeyFor("", {.mesh = {.patch = 2}, .patch_mode = PatchMode::kStaleGn});
  EXPECT_EQ(displaced.At(0), displaced.At(4));
  EXPECT_NE(displaced.At(4), displaced.At(5));
}

TEST(BatchKey, FollowsTheSizesOfReferencesAndNotTheirPixels) {
  const auto key = [](const std::string& text) {
    JobSpec spec;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &spec));
    return BatchKey(spec, {}).At(0);
  };
  const std::string wide = "reference_sizes { width: 128 height: 64 }";
  EXPECT_EQ(key("generate { references: 'a' }" + wide), key("generate { references: 'b' }" + wide));
  EXPECT_NE(key(wide), key(""));
  EXPECT_NE(key(wide), key(wide + wide));
  EXPECT_NE(key(wide), key("reference_sizes { width: 64 height: 128 }"));
}

}  // namespace
}  // namespace tessera
