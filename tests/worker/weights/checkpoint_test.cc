#include "worker/weights/checkpoint.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/weights/config.h"
#include "worker/weights/safetensors.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;
using weights::Checkpoint;

std::string Safetensors(const std::string& header, float value) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header +
         std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

// One fp32 tensor of one element. The header is not padded, so the data is not aligned.
std::string OneWeight(const std::string& name, float value) {
  return Safetensors(R"({")" + name + R"(": {"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                     value);
}

class CheckpointTest : public ::testing::Test {
 protected:
  float Read(const std::string& name, bool prefer_fp16 = false) const {
    return Checkpoint::Open(folder.path(), "model", prefer_fp16)
        ->Read(name, {1}, at::kFloat, {})
        .item<float>();
  }
  std::string Error() const {
    return ModelErrorOf([&] { Read("w"); });
  }

  ScratchFolder folder;
};

TEST_F(CheckpointTest, TakesTheVariantThatSuitsOrTheOnlyOne) {
  WriteFile(folder / "model.fp16.safetensors", OneWeight("w", 16));
  EXPECT_EQ(Read("w"), 16);
  WriteFile(folder / "model.safetensors", OneWeight("w", 32));
  EXPECT_EQ(Read("w"), 32);
  EXPECT_EQ(Read("w", /*prefer_fp16=*/true), 16);
}

TEST_F(CheckpointTest, FollowsAnIndexAndNamesAMissingShard) {
  WriteFile(folder / "model.safetensors.index.json", R"({"weight_map": {"v": "one", "w": "two"}})");
  WriteFile(folder / "one", OneWeight("v", 1));
  EXPECT_THAT(Error(), HasSubstr("two: the file is missing"));
  WriteFile(folder / "two", OneWeight("w", 2));
  EXPECT_EQ(Read("v") + Read("w"), 3);
}

TEST_F(CheckpointTest, NamesWhatStandsInPlaceOfWeights) {
  EXPECT_THAT(Error(), HasSubstr("has no model.safetensors"));
  WriteFile(folder / "pytorch_model.bin", "pickle");
  EXPECT_THAT(Error(), HasSubstr("pytorch_model.bin: is a pickle"));
  std::filesystem::create_symlink("../blobs/1234", folder / "model.safetensors");
  EXPECT_THAT(Error(), HasSubstr("is a link to ../blobs/1234, which is missing"));
}

TEST_F(CheckpointTest, EveryTruncationIsNamed) {
  const std::string whole = OneWeight("w", 1);
  for (size_t size = 0; size < whole.size(); ++size) {
    WriteFile(folder / "model.safetensors", whole.substr(0, size));
    EXPECT_THAT(Error(), HasSubstr(size == 0 ? "is empty" : "is truncated")) << size;
  }
}

TEST_F(CheckpointTest, NamesWhatIsWrongWithAHeader) {
  for (const auto& [entry, message] : {
           std::pair(R"("F32","shape":[2],"data_offsets":[0,4])", "contradicts its size"),
           {R"("F32","shape":[-1,-1],"data_offsets":[0,4])", "contradicts its size"},
           {R"("F32","shape":[4611686018427387905],"data_offsets":[0,4])", "contradicts its size"},
           {R"("F32","shape":[0,4611686018427387904,4],"data_offsets":[0,0])",
            "contradicts its size"},
           {R"("F32","shape":[1.5],"data_offsets":[0,4])",
            R"("shape" of w must be a list of whole)"},
           {R"("F32","shape":[1e30],"data_offsets":[0,4])",
            R"("shape" of w must be a list of whole)"},
           {R"("F32","shape":[1],"data_offsets":[0,4e30])",
            R"("data_offsets" of w must be a list)"},
           {R"("F32","shape":[1],"data_offsets":[-8,-4])", "must be a start and an end"},
           {R"("F32","shape":[1],"data_offsets":[4,0])", "must be a start and an end"},
           {R"("F32","shape":[1],"data_offsets":[0,4,8])", "must be a start and an end"},
           {R"("F32","shape":[1])", "has a corrupt header"},
           {R"("F4","shape":[1],"data_offsets":[0,4])", "has the type F4"},
           {R"("I32","shape":[1],"data_offsets":[0,4])", "holds integers"},
           {R"("F16","shape":[2],"data_offsets":[0,4])",
            "shape [2], but config.json calls for [1]"},
       }) {
    WriteFile(folder / "model.safetensors",
              Safetensors(std::string(R"({"w":{"dtype":)") + entry + "}}", 1));
    EXPECT_THAT(Error(), HasSubstr(message));
  }
}

TEST_F(CheckpointTest, ReadsAnEmptyTensorAtAnyAlignment) {
  std::string header = R"({"w":{"dtype":"F32","shape":[0,3],"data_offsets":[0,0]}})";
  for (size_t padding = 0; padding < sizeof(float); ++padding, header += ' ') {
    WriteFile(folder / "model.safetensors", Safetensors(header, 1));
    EXPECT_EQ(weights::MapSafetensors(folder / "model.safetensors").at("w").sizes(),
              at::IntArrayRef({0, 3}));
  }
}

TEST_F(CheckpointTest, ConfigTakesOnlyWholeNumbersThatFit) {
  WriteFile(folder / "config.json",
            R"({"round": 2e3, "least": -9223372036854775808, "most": 9223372036854775807,
      "half": 1.5, "huge": 1e30, "tiny": -1e30, "unsigned": 18446744073709551615})");
  const auto config = weights::Config::Read(folder / "config.json");
  EXPECT_EQ(config.Get<int64_t>("round"), 2000);
  EXPECT_EQ(config.Get<int64_t>("least"), INT64_MIN);
  EXPECT_EQ(config.Get<int64_t>("most"), INT64_MAX);
  for (const char* key : {"half", "huge", "tiny", "unsigned"}) {
    EXPECT_THAT(ModelErrorOf([&] { config.Get<int64_t>(key); }),
                HasSubstr("must be a whole number"))
        << key;
  }
}

TEST_F(CheckpointTest, RefusesAnIndexThatIsNestedTooDeeply) {
  WriteFile(folder / "model.safetensors.index.json",
            R"({"weight_map":)" + std::string(200'000, '[') + std::string(200'000, ']') + "}");
  EXPECT_THAT(Error(), HasSubstr("is nested more than 64 levels deep"));
}

}  // namespace
}  // namespace tessera::testing
