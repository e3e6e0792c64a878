#include "worker/models/diffusion_model.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/models/unet/unet.h"
#include "worker/tasks/image_task.h"

namespace tessera::testing {
namespace {

using ::testing::HasSubstr;

std::string ErrorOpening(const std::filesystem::path& folder) {
  return ModelErrorOf([&] { tasks::ImageTask::Describe(models::OpenDiffusionModel({folder})); });
}

TEST(DiffusionModel, UnetAtSdxlsSizeHasItsParameterCount) {
  EXPECT_EQ(SdxlSizedUnet().parameters(), 2'567'463'684);
}

TEST(DiffusionModel, OtherUnetsAtTheirPublishedSizesHaveTheirParameterCounts) {
  const auto parameters = [](const std::string& json, int64_t context_tokens) {
    nn::Network unet =
        models::DescribeUnet(weights::Config::Parse("config.json", json), context_tokens);
    nn::Measure(unet, weights::Checkpoint::Random());
    return unet.parameters();
  };
  EXPECT_EQ(parameters(R"({"block_out_channels": [320, 640, 1280, 1280], "cross_attention_dim": 768,
      "down_block_types": ["CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D",
                           "DownBlock2D"],
      "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D",
                         "CrossAttnUpBlock2D"]})",
                       77),
            859'520'964);
  EXPECT_EQ(parameters(R"({"block_out_channels": [128, 128, 256, 256, 512, 512],
      "attention_head_dim": null, "downsample_padding": 0,
      "down_block_types": ["DownBlock2D", "DownBlock2D", "DownBlock2D", "DownBlock2D",
                           "AttnDownBlock2D", "DownBlock2D"],
      "up_block_types": ["UpBlock2D", "AttnUpBlock2D", "UpBlock2D", "UpBlock2D", "UpBlock2D",
                         "UpBlock2D"]})",
                       0),
            113'673'219);
}

TEST(DiffusionModel, WithoutTesseraJsonTheDefaultsAreDiffusers) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard();
  std::filesystem::remove(folder / "tessera.json");
  const v1::Settings defaults =
      tasks::ImageTask::Describe(models::OpenDiffusionModel({folder})).defaults();
  EXPECT_EQ(defaults.width(), 256);
  EXPECT_EQ(defaults.steps(), 50);
  EXPECT_EQ(defaults.guidance(), 5);
}

TEST(DiffusionModel, OnlyTurboGetsTurbosDefaults) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard();
  std::filesystem::remove(folder / "tessera.json");
  ReplaceInFile(folder / "scheduler/scheduler_config.json", "EulerDiscrete",
                "EulerAncestralDiscrete");
  EXPECT_EQ(models::OpenDiffusionModel({folder}).defaults.steps, 50);
  ReplaceInFile(folder / "unet/config.json", R"(sample_size": 32)", R"(sample_size": 64)");
  EXPECT_EQ(models::OpenDiffusionModel({folder}).defaults.steps, 4);
}

TEST(DiffusionModel, ControlNetMayHaveNoTransformerBlocksButNoControlTypes) {
  const auto describe = [](const char* key, const char* value) {
    const auto config = weights::Config::Read(kPostcard / "unet/config.json")
                            .With("_class_name", "null")
                            .With(key, value);
    return models::DescribeControlNet(config, Postcard().denoiser, Postcard().autoencoder.latent())
        .network;
  };
  EXPECT_EQ(describe("transformer_layers_per_block", "[0, 0, 1]").residuals.size(),
            Postcard().denoiser.residual_sites.size());
  EXPECT_THAT(ModelErrorOf([&] { describe("num_control_type", "6"); }),
              HasSubstr("num_control_type = 6 is not implemented"));
  EXPECT_THAT(ModelErrorOf([&] { describe("cross_attention_dim", "8"); }),
              HasSubstr("another family"));
}

TEST(DiffusionModel, NamesAFolderThatIsNoModel) {
  const ScratchFolder scratch;
  EXPECT_THAT(ErrorOpening(scratch / "none"), HasSubstr("none: there is no such model folder"));
  EXPECT_THAT(ErrorOpening(kPostcard / "unet"), HasSubstr("unet: is not a diffusers folder"));
}

TEST(DiffusionModel, RefusesAConfigurationByFileKeyAndValue) {
  struct Edit {
    const char *file, *from, *to, *message;
  };
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard();
  for (const Edit& edit : std::initializer_list<Edit>{
           {"model_index.json", "StableDiffusionXL", "Sana",
            R"("SanaPipeline" is not implemented)"},
           {"model_index.json", "}", "", "is not valid JSON"},
           {"tessera.json", "steps", "step", "step = 20 is not a setting"},
           {"tessera.json", "20", "0", "steps = 0 must be from 1 to 1000"},
           {"tessera.json", "20", "2.5", "steps = 2.5 must be a whole number"},
           {"unet/config.json", "silu", "mish", R"(act_fn = "mish" is not implemented)"},
           {"unet/config.json", R"("DownBlock2D")", R"("KBlock")", "has KBlock, which is not"},
           {"unet/config.json", R"(groups": 8)", R"(groups": 0)", "norm_num_groups = 0 must be"},
           {"unet/config.json", R"(groups": 8)", R"(groups": 7)", "= 7 must divide 32"},
           {"unet/config.json", R"(in_channels": 4)", R"(in_channels": 8)", "= 8 does not fit"},
           {"text_encoder/config.json", "614", "600", "vocab_size = 600 is too small"},
           {"vae/config.json", R"(shift_factor": null)", R"(shift_factor": 1)", "shift_factor = 1"},
           {"scheduler/scheduler_config.json", "v_prediction", "flow",
            R"(prediction_type = "flow")"}}) {
    const std::string original = ReadFile(folder / edit.file);
    ReplaceInFile(folder / edit.file, edit.from, edit.to);
    EXPECT_THAT(ErrorOpening(folder), AllOf(HasSubstr(edit.file), HasSubstr(edit.message)));
    WriteFile(folder / edit.file, original);
  }
}

TEST(DiffusionModel, NamesAWeightThatTheConfigurationCallsFor) {
  const ScratchFolder scratch;
  const auto folder = scratch.CopyPostcard();
  ReplaceInFile(folder / "text_encoder_2/config.json", R"(layers": 3)", R"(layers": 4)");
  EXPECT_THAT(ErrorOpening(folder),
              HasSubstr("model.safetensors: the weight text_model.encoder.layers.3."));
}

}  // namespace
}  // namespace tessera::testing
