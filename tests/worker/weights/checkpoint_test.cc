#include "worker/weights/checkpoint.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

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

}  // namespace
}  // namespace tessera::testing
