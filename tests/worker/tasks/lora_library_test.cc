#include "worker/tasks/lora_library.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

TEST(LoraLibrary, ReusesAKeptStackUntilFourOthersAreKept) {
  const ScratchFolder folder;
  weights::WriteSafetensors(folder / "ink.safetensors",
                            {{"unet.layer.lora_A.weight", at::ones({1, 4})},
                             {"unet.layer.lora_B.weight", at::ones({4, 1})}},
                            {});
  weights::LoraTargets targets;
  targets.Add("unet", "layer", {4, 4});
  tasks::LoraLibrary library(folder.path(), targets);
  const auto stack = [&](float scale) { return library.Stack({{"ink", scale}}).value(); };

  library.Keep(stack(1));
  const std::weak_ptr<nn::Adapter> first = stack(1).adapters.at("unet");
  // Neither a file's time nor a stack that other ranks could not read may set this rank apart.
  std::filesystem::last_write_time(folder / "ink.safetensors", {});
  for (const float scale : {2.F, 3.F, 4.F, 5.F}) stack(scale);
  EXPECT_EQ(stack(1).adapters.at("unet"), first.lock());

  for (const float scale : {2.F, 3.F, 4.F, 4.F}) library.Keep(stack(scale));
  EXPECT_FALSE(first.expired());
  library.Keep(stack(5));
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace tessera::testing
