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
    return Checkpoint::Of(weights::WeightFiles::Find(folder.path(), "model", prefer_fp16))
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

TEST_F(CheckpointTest, TakesAnotherVariantOnlyIfItIsAlone) {
  WriteFile(folder / "model.bf16.safetensors", OneWeight("w", 1));
  EXPECT_EQ(Read("w"), 1);
  WriteFile(folder / "model.non_ema.safetensors", OneWeight("w", 2));
  EXPECT_THAT(Error(), HasSubstr("has the variants bf16, non_ema but no model.safetensors"));
  WriteFile(folder / "model.safetensors", OneWeight("w", 3));
  EXPECT_EQ(Read("w", /*prefer_fp16=*/true), 3);
}

TEST_F(CheckpointTest, FollowsOneIndexOfTwoInAnySpelling) {
  WriteFile(folder / "model.fp16-00001-of-00001.safetensors", OneWeight("w", 16));
  EXPECT_THAT(Error(), HasSubstr("is a shard whose index is missing"));
  WriteFile(folder / "full", OneWeight("w", 32));
  WriteFile(folder / "model.safetensors.index.json", R"({"weight_map": {"w": "full"}})");
  for (const char* index :
       {"model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json",
        "model.fp16.safetensors.index.json"}) {
    WriteFile(folder / index, R"({"weight_map": {"w": "model.fp16-00001-of-00001.safetensors"}})");
    EXPECT_EQ(Read("w"), 32) << index;
    EXPECT_EQ(Read("w", /*prefer_fp16=*/true), 16) << index;
    std::filesystem::remove(folder / index);
  }
  EXPECT_THAT(Checkpoint::Of(weights::WeightFiles::Find(folder.path(), "model", false))->origin(),
              HasSubstr("model.safetensors.index.json (full)"));
}

TEST_F(CheckpointTest, AnswersToTodaysNames) {
  for (const auto& [stored, asked] : {
           std::pair("a.0.query.weight", "a.0.to_q.weight"),
           {"a.0.key.bias", "a.0.to_k.bias"},
           {"a.0.value.weight", "a.0.to_v.weight"},
           {"a.0.proj_attn.bias", "a.0.to_out.0.bias"},
           {"encoder.w", "text_model.encoder.w"},
           {"transformer.text_model.encoder.w", "text_model.encoder.w"},
           {"transformer.encoder.w", "text_model.encoder.w"},
           {"text_model.encoder.w", "encoder.w"},
           {"h.0.w", "transformer.h.0.w"},
       }) {
    WriteFile(folder / "model.safetensors", OneWeight(stored, 7));
    EXPECT_EQ(Read(asked), 7) << stored;
    EXPECT_THAT(Error(), HasSubstr("model.safetensors: the weight w is missing"));
  }
}

TEST_F(CheckpointTest, IgnoresStrayKeys) {
  WriteFile(folder / "model.safetensors",
            Safetensors(R"({"position_ids": {"dtype":"I64","shape":[0],"data_offsets":[0,0]},
                            "attn.bias": {"dtype":"BOOL","shape":[0],"data_offsets":[0,0]},
                            "w": {"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                        5));
  EXPECT_EQ(Read("w"), 5);
}

TEST_F(CheckpointTest, NamesAGitLfsPointer) {
  WriteFile(folder / "model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(Error(), HasSubstr("model.safetensors: is a Git LFS pointer"));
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
    EXPECT_EQ(weights::OpenSafetensors(folder / "model.safetensors").at("w").sizes(),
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
