#include "common/model_fingerprint.h"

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

}  // namespace
}  // namespace tessera::testing
