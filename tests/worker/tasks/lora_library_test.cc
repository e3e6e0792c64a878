#include "worker/tasks/lora_library.h"

#include <atomic>
#include <fstream>
#include <set>
#include <thread>

#include <gmock/gmock.h>

#include "tests/support/eventually.h"
#include "tests/support/files.h"
#include "worker/weights/input_file.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

google::protobuf::RepeatedPtrField<v1::Lora> Use(const std::string& name, float scale = 1) {
  google::protobuf::RepeatedPtrField<v1::Lora> uses;
  uses.Add()->set_name(name);
  uses[0].set_scale(scale);
  return uses;
}

TEST(LoraLibrary, ReusesAKeptSetAtAnyScaleUntilFourOthersAreKept) {
  const ScratchFolder folder;
  for (int value = 1; value <= 5; ++value) {
    weights::WriteSafetensors(folder / (std::to_string(value) + ".safetensors"),
                              {{"unet.layer.lora_A.weight", at::ones({1, 4}) * value},
                               {"unet.layer.lora_B.weight", at::ones({4, 1})}},
                              {});
  }
  weights::LoraTargets targets("unet");
  targets.Add("unet", "layer", {4, 4});
  tasks::LoraLibrary library(folder.path(), targets);
  const auto stack = [&](const std::string& name, float scale = 1) {
    return library.Stack(Use(name, scale)).value();
  };

  library.Keep(stack("1"));
  const std::weak_ptr<nn::Adapter> first = stack("1").adapters.at("unet");
  // Neither a file's time nor a stack that other ranks could not read may set this rank apart.
  std::filesystem::last_write_time(folder / "1.safetensors", {});
  for (const char* name : {"2", "3", "4", "5"}) stack(name);
  EXPECT_EQ(stack("1").adapters.at("unet"), first.lock());

  for (const float scale : {2.F, 3.F, 4.F, 5.F, 6.F}) {
    const tasks::LoraStack rescaled = stack("1", scale);
    library.Keep(rescaled);
    EXPECT_NE(rescaled.digest, stack("1").digest);
    EXPECT_NE(rescaled.adapters.at("unet")->id(), first.lock()->id());
    EXPECT_EQ(rescaled.adapters.at("unet")->set_id(), first.lock()->set_id());
  }

  for (const char* name : {"2", "3", "4", "4"}) library.Keep(stack(name));
  EXPECT_FALSE(first.expired());
  library.Keep(stack("5"));
  EXPECT_TRUE(first.expired());
}

// Reading a DoRA reads the model's weight, which this one gives only once it is let.
class GatedWeights final : public weights::Checkpoint {
 public:
  at::Tensor Read(const std::string& /*name*/, at::IntArrayRef shape,
                  const at::TensorOptions& options,
                  const weights::Selection& /*selection*/) const override {
    ++reads;
    is_open.wait(false);
    return at::ones(shape, options);
  }
  int64_t stored_parameters() const override { return 0; }
  std::string origin() const override { return ""; }

  mutable std::atomic<int> reads = 0;
  std::atomic<bool> is_open = false;
};

TEST(LoraLibrary, PreloadHoldsUpNoStackAndLeavesItNothingToRead) {
  const ScratchFolder folder;
  const auto write = [&](const std::string& name, float value, bool is_dora) {
    weights::TensorMap tensors = {{"layer.lora_A.weight", at::ones({1, 4}) * value},
                                  {"layer.lora_B.weight", at::ones({4, 1})}};
    if (is_dora) tensors["layer.dora_scale"] = at::ones({4, 1});
    weights::WriteSafetensors(folder / (name + ".safetensors"), tensors, {});
  };
  const auto model = std::make_shared<GatedWeights>();
  weights::LoraTargets targets("unet");
  targets.Add("unet", "layer", {4, 4});
  targets.SetWeights("unet", model);
  tasks::LoraLibrary library(folder.path(), targets);
  write("quick", 1, /*is_dora=*/false);
  write("slow", 1, /*is_dora=*/true);

  std::jthread reader([&] { library.Preload({"slow"}); });
  EXPECT_TRUE(Eventually([&] { return model->reads == 1; }));
  EXPECT_TRUE(library.Stack(Use("quick")).ok());
  model->is_open = true;
  model->is_open.notify_all();
  reader.join();

  // More files than stay for being recent.
  for (int other = 0; other < 20; ++other) {
    write(std::to_string(other), static_cast<float>(other), /*is_dora=*/false);
    library.Preload({std::to_string(other)});
  }
  const int64_t first = library.Stack(Use("slow")).value().digest;
  EXPECT_EQ(model->reads, 1);

  write("slow", 2, /*is_dora=*/true);
  library.Preload({"slow", "missing"});
  EXPECT_NE(library.Stack(Use("slow")).value().digest, first);
  EXPECT_EQ(model->reads, 2);
}

class LoraVersions : public ::testing::Test {
 protected:
  static weights::LoraTargets Targets() {
    weights::LoraTargets targets("unet");
    targets.Add("unet", "layer", {kWidth, kWidth});
    return targets;
  }

  std::string Version(int value) const {
    weights::WriteSafetensors(folder / ".draft",
                              {{"unet.layer.lora_A.weight", at::ones({16, kWidth}) * value},
                               {"unet.layer.lora_B.weight", at::ones({kWidth, 16})}},
                              {});
    return ReadFile(folder / ".draft");
  }

  // As `cp -p` does.
  void CopyOver(const std::string& bytes) const {
    WriteFile(file, bytes);
    std::filesystem::last_write_time(file, {});
  }

  absl::StatusOr<tasks::LoraStack> Ink(const tasks::LoraHold& hold = {}) {
    return library.Stack(Use("ink"), hold);
  }

  static constexpr int64_t kWidth = 1024;
  ScratchFolder folder;
  std::filesystem::path file = folder / "ink.safetensors";
  tasks::LoraLibrary library{folder.path(), Targets()};
};

TEST_F(LoraVersions, ANewOneIsSeenWhateverItsSizeAndTime) {
  std::filesystem::create_directory(folder / "peft");
  WriteFile(folder / "peft/adapter_model.safetensors", Version(1));
  WriteFile(folder / "peft/adapter_config.json", R"({"lora_alpha": 1})");
  CopyOver(Version(1));
  // Until then, no stamp is trusted.
  ASSERT_TRUE(Eventually([&] { return weights::FileStamp::Of(file).is_settled; }));
  const int64_t peft = library.Stack(Use("peft")).value().digest;
  WriteFile(folder / "peft/adapter_config.json", R"({"lora_alpha": 2})");
  EXPECT_NE(library.Stack(Use("peft")).value().digest, peft);

  std::set<int64_t> digests = {Ink().value().digest};
  for (int value = 2; value <= 5; ++value) {
    CopyOver(Version(value));
    EXPECT_TRUE(digests.insert(Ink().value().digest).second) << value;
  }
}

TEST_F(LoraVersions, AHeldOneOutlastsItsFileAndEvictions) {
  CopyOver(Version(0));
  const tasks::LoraStack first =
      tasks::LoraLibrary(folder.path(), Targets()).Stack(Use("ink")).value();
  library.Hold({7, first.versions});
  const auto read_many_others = [&] {
    for (int value = 1; value <= 20; ++value) {
      CopyOver(Version(value));
      EXPECT_NE(Ink().value().digest, first.digest);
    }
    std::filesystem::remove(file);
  };
  read_many_others();
  EXPECT_EQ(Ink({7}).value().digest, first.digest);
  EXPECT_EQ(Ink({7, first.versions}).value().digest, first.digest);
  EXPECT_EQ(Ink({8}).status().code(), absl::StatusCode::kInvalidArgument);

  library.Hold({7});
  read_many_others();
  EXPECT_EQ(Ink({9, first.versions}).status().code(), absl::StatusCode::kAborted);
}

TEST_F(LoraVersions, OneOfFullSizeIsRefusedUntilItsWriterHasFinished) {
  CopyOver(Version(1));
  const std::string next = Version(2);
  {
    std::fstream writer(file, std::ios::in | std::ios::out);
    writer << next.substr(0, 1000) << std::flush;
    EXPECT_THAT(Ink().status().ToString(),
                ::testing::HasSubstr("ABORTED: lora ink: its file is being written"));
    writer << next.substr(1000);
  }
  EXPECT_TRUE(Ink().ok());
}

TEST_F(LoraVersions, OneThatIsBeingOverwrittenIsWholeOrAnError) {
  const std::vector<std::string> versions = {Version(1), Version(2)};
  std::set<int64_t> whole;
  for (const std::string& bytes : versions) {
    CopyOver(bytes);
    whole.insert(Ink().value().digest);
  }
  const std::jthread writer([&](const std::stop_token& stop) {
    for (size_t i = 0; !stop.stop_requested(); ++i) CopyOver(versions[i % 2]);
  });
  for (int i = 0; i < 500; ++i) {
    const absl::StatusOr<tasks::LoraStack> stack = Ink();
    if (stack.ok()) {
      EXPECT_TRUE(whole.contains(stack->digest));
    } else {
      EXPECT_THAT(stack.status().ToString(),
                  ::testing::ContainsRegex("lora ink.*(being written|being read|empty|truncated)"));
    }
  }
}

}  // namespace
}  // namespace tessera::testing
