#include "common/model_files/model_fingerprint.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

TEST(ModelFingerprint, FollowsTheContentsAndNotThePlace) {
  const ScratchFolder scratch;
  const auto copy = scratch.CopyPostcard();
  const std::string original = ModelFingerprint(kPostcard).value();
  WriteFile(copy / "NOTES.md", "mine");
  WriteFile(copy / "unet/._config.json", "from a Mac");
  EXPECT_EQ(ModelFingerprint(copy).value(), original);

  // As a fine-tuning of one layer would.
  const auto file = copy / "unet/diffusion_pytorch_model.safetensors";
  std::string weights = ReadFile(file);
  WriteFile(file, weights.replace(weights.size() / 2, 40'000, 40'000, '\1'));
  EXPECT_NE(ModelFingerprint(copy).value(), original);
  EXPECT_FALSE(ModelFingerprint(scratch / "none").ok());
}

TEST(ModelFingerprint, OfASingleFileFollowsItsContentsAndNotItsName) {
  const ScratchFolder scratch;
  WriteFile(scratch / "a.safetensors", "one");
  WriteFile(scratch / "b.safetensors", "one");
  WriteFile(scratch / "c.safetensors", "two");
  const std::string first = ModelFingerprint(scratch / "a.safetensors").value();
  EXPECT_EQ(ModelFingerprint(scratch / "b.safetensors").value(), first);
  EXPECT_NE(ModelFingerprint(scratch / "c.safetensors").value(), first);
}

TEST(ModelFingerprint, CoversTheWeightsOfAFlatFolder) {
  const ScratchFolder scratch;
  WriteFile(scratch / "config.json", "{}");
  WriteFile(scratch / "diffusion_pytorch_model.safetensors", "one");
  const std::string first = ModelFingerprint(scratch.path()).value();
  WriteFile(scratch / "diffusion_pytorch_model.safetensors", "two");
  EXPECT_NE(ModelFingerprint(scratch.path()).value(), first);
}

TEST(ModelFingerprint, CoversEveryKindOfTokenizer) {
  const ScratchFolder scratch;
  std::filesystem::create_directory(scratch / "tokenizer");
  for (const char* name : {"merges.txt", "tokenizer/merges.txt", "tokenizer/spiece.model"}) {
    WriteFile(scratch / name, "one");
    const std::string first = ModelFingerprint(scratch.path()).value();
    WriteFile(scratch / name, "two");
    EXPECT_NE(ModelFingerprint(scratch.path()).value(), first) << name;
  }
}

TEST(ModelManifest, NamesTheFileOrTheFlagThatDiffers) {
  const ScratchFolder scratch;
  const auto copy = scratch.CopyPostcard();
  const std::string original = ModelManifest({kPostcard}).value();
  const auto difference = [&](const ModelFiles& files) {
    return FirstDifference(ModelManifest(files).value(), original);
  };
  EXPECT_EQ(ModelManifest({copy}).value(), original);
  EXPECT_EQ(difference({.model = copy, .lora_dir = "any"}), "--lora-dir");
  EXPECT_EQ(difference({.model = copy, .vae = copy / "vae"}), "config.json of --vae");
  ReplaceInFile(copy / "vae/config.json", "0.8465", "0.8466");
  EXPECT_EQ(difference({copy}), "vae/config.json of --model");
}

TEST(ModelManifest, HasOnlyTheNamesOfOtherModels) {
  const auto difference = [](const ModelFiles& files, const ModelFiles& other) {
    return FirstDifference(ModelManifest(files).value(), ModelManifest(other).value());
  };
  const ModelFiles two = {.model = kPostcard, .other_models = {{"b", "/no/such/model"}}};
  EXPECT_EQ(difference(two, {.model = kPostcard, .other_models = {{"b", kPostcard}}}), "");
  EXPECT_EQ(difference(two, {kPostcard}), "--model b");
  const ModelFiles folder = {.model = kPostcard, .model_dir = "here"};
  EXPECT_EQ(difference(folder, {.model = kPostcard, .model_dir = "there"}), "");
  EXPECT_EQ(difference(folder, {kPostcard}), "--model-dir");
  EXPECT_EQ(difference(folder, {.model = kPostcard, .name = "a", .model_dir = "here"}),
            "the name of --model");
}

TEST(ModelManifest, CoversTheYamlBesideASingleFile) {
  const testing::ScratchFolder scratch;
  for (const char* name : {"a.safetensors", "b.safetensors", "b.yaml"})
    testing::WriteFile(scratch / name, "x");
  EXPECT_EQ(FirstDifference(ModelManifest({scratch / "a.safetensors"}).value(),
                            ModelManifest({scratch / "b.safetensors"}).value()),
            "the YAML beside --model");
}

}  // namespace
}  // namespace tessera::testing
