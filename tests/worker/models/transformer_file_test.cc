// Which configuration and parts a transformer's file gets. tests/models/transformer_files_test.py
// compares the images with diffusers'.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/scoped_variable.h"
#include "tests/support/tensors.h"
#include "worker/models/model_source.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using weights::ModelSource;

class TransformerFileTest : public ::testing::Test {
 protected:
  using Keys = std::vector<std::string>;

  // Each key is a matrix of one row.
  fs::path Save(const std::string& name, const Keys& keys, const Keys& more = {},
                int64_t columns = 2) const {
    weights::TensorMap tensors;
    for (const std::string& key : keys) tensors[key] = at::ones({1, columns});
    for (const std::string& key : more) tensors[key] = at::ones({1, columns});
    weights::WriteSafetensors(scratch / (name + ".safetensors"), tensors, {});
    return scratch / (name + ".safetensors");
  }

  fs::path Cache(const std::string& name, const std::string& transformer = "{}") const {
    const fs::path repository =
        scratch / "hub" / ("models--" + absl::StrReplaceAll(name, {{"/", "--"}}));
    fs::path snapshot = repository / "snapshots/abc";
    fs::create_directories(repository / "refs");
    fs::create_directories(snapshot / "transformer");
    WriteFile(repository / "refs/main", "abc");
    WriteFile(snapshot / "model_index.json", R"({"_class_name": "Base", "transformer": []})");
    WriteFile(snapshot / "transformer/config.json", transformer);
    return snapshot;
  }

  static std::string Error(const ModelSource::Options& options) {
    return ModelErrorOf([&] { models::OpenModelSource(options)->OpenWeights("text_encoder"); });
  }

  const Keys schnell = {"img_in.weight", "vector_in.in_layer.weight", "double_blocks.0.w",
                        "single_blocks.0.linear1.weight", "final_layer.adaLN_modulation.1.weight"};
  const Keys guidance = {"guidance_in.in_layer.weight"};
  const Keys klein = {"img_in.weight", "txt_in.weight", "single_stream_modulation.lin.weight",
                      "single_blocks.0.linear1.weight"};
  const Keys z_image = {"cap_pad_token", "x_embedder.weight", "layers.0.attention.qkv.weight"};
  ScratchFolder scratch;
  ScopedVariable cache{"HF_HUB_CACHE", (scratch / "hub").string()};
};

TEST_F(TransformerFileTest, TakesItsOtherPartsFromItsBaseRepository) {
  for (const auto& [file, repository] :
       {std::pair(Save("a", schnell), "black-forest-labs/FLUX.1-schnell"),
        {Save("b", schnell, guidance), "black-forest-labs/FLUX.1-dev"},
        {Save("flux-2-klein-4b", klein), "black-forest-labs/FLUX.2-klein-4B"},
        {Save("flux-2-klein-base-9b", klein, {}, 12288), "black-forest-labs/FLUX.2-klein-base-9B"},
        {Save("z_image_Turbo", z_image), "Tongyi-MAI/Z-Image-Turbo"},
        {Save("z_image_base", z_image), "Tongyi-MAI/Z-Image"}}) {
    const std::string command = "`./run fetch " + file.string();
    EXPECT_THAT(Error({.model = file}),
                HasSubstr(absl::StrCat(repository, ": run ", command, "`")));
    const fs::path base = Cache(repository);
    EXPECT_EQ(models::OpenModelSource({.model = file})->TokenizerFolder("tokenizer"),
              base / "tokenizer");
    EXPECT_THAT(Error({.model = file}),
                HasSubstr(absl::StrCat("text_encoder: has no weights: run ", command,
                                       " --model-config ", repository)));
    EXPECT_THAT(Error({.model = file, .model_config = "org/none"}),
                HasSubstr(command + " --model-config org/none`"));
  }
}

TEST_F(TransformerFileTest, CountsItsBlocks) {
  const auto config =
      models::OpenModelSource({.model = Save("a", schnell, {"single_blocks.1.w"}),
                               .model_config = Cache("o/c", R"({"num_layers": 19})")})
          ->ReadConfig("transformer");
  EXPECT_EQ(config.Get<int64_t>("num_layers"), 1);
  EXPECT_EQ(config.Get<int64_t>("num_single_layers"), 2);
}

TEST_F(TransformerFileTest, IsRefusedWhereAGuessCouldGiveAWrongImage) {
  for (const char* name : {"z_image_bf16", "turbo_rebased"}) {
    EXPECT_THAT(Error({.model = Save(name, z_image)}),
                HasSubstr("pass --model-config Tongyi-MAI/Z-Image-Turbo or Tongyi-MAI/Z-Image"));
  }
  EXPECT_THAT(Error({.model = Save("a", klein, guidance)}), HasSubstr("FLUX.2 dev"));
  const fs::path dev = Save("dev", schnell, guidance);
  for (const auto& [config, message] :
       {std::pair(R"({"guidance_embeds": false})", "of FLUX.1 with guidance_embeds true, but"),
        {R"({"in_channels": 64})", "of FLUX.1 with in_channels 2, but"},
        {R"({"_class_name": "Other"})", "but --model-config describes a Base"}}) {
    EXPECT_THAT(Error({.model = dev, .model_config = Cache("o/c", config)}), HasSubstr(message));
  }
  EXPECT_THAT(Error({.model = dev, .model_config = kPostcard}),
              HasSubstr("describes a StableDiffusionXL"));
  EXPECT_THAT(
      Error({.model = Save("a", schnell, {"text_encoders.other.w"}), .model_config = Cache("o/c")}),
      AllOf(HasSubstr("text_encoders.other.w belongs to no known part"), HasSubstr("t5xxl")));
  EXPECT_THAT(Error({.model = Save("a", {"shared.weight"})}), HasSubstr("is only a text encoder"));
  // Chroma and Lumina 2, which have most of FLUX.1's and Z-Image's names.
  for (const Keys& keys : {Keys{"img_in.weight", "single_blocks.0.linear1.weight"},
                           Keys{"x_embedder.weight", "layers.0.attention.qkv.weight"}}) {
    EXPECT_THAT(Error({.model = Save("a", keys)}), HasSubstr("nor a transformer of FLUX.1"));
  }
}

}  // namespace
}  // namespace tessera::testing
