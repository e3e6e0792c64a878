// Against what tests/models/make_qwen_goldens.py recorded.
#include "worker/models/text_encoders/qwen3_encoder.h"

#include <absl/strings/strip.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

using models::Qwen3Encoder;

struct TinyQwen {
  TinyQwen() { files.tensors = weights::LoadAll(files.tensors); }

  ::testing::AssertionResult Matches(const std::vector<int64_t>& states, bool masked) const {
    const Qwen3Encoder encoder(nn::LayerFactory(),
                               nn::Weights(weights::Checkpoint::Of(files), at::kFloat),
                               Qwen3Encoder::Spec::Read(config), states);
    const at::Tensor ids = files.tensors.at("ids").to(at::kLong);
    const int64_t* first = ids.const_data_ptr<int64_t>();
    nn::Step step;
    const at::Tensor all = files.tensors.at(masked ? "masked" : "unmasked");
    return IsClose(encoder.Forward({first, first + ids.numel()}, masked ? 9 : ids.numel(), step),
                   at::cat(all.index_select(0, at::tensor(states)).unbind(), -1));
  }

  weights::Config config = weights::Config::Read(kTestData / "text/qwen3/config.json");
  weights::WeightFiles files =
      weights::WeightFiles::Open(kTestData / "text/qwen3/model.safetensors");
};

TEST(Qwen3Encoder, GivesTransformersHiddenStatesAtPaddingToo) {
  const TinyQwen qwen;
  for (const bool masked : {false, true}) {
    for (const int64_t state : {0, 1, 2, 3}) EXPECT_TRUE(qwen.Matches({state}, masked)) << state;
    EXPECT_TRUE(qwen.Matches({3, 1, 2}, masked));
  }
}

TEST(Qwen3Encoder, TakesABareModelAndReadsNoLayerThatItDoesNotNeed) {
  TinyQwen qwen;
  for (const auto& [name, tensor] : std::exchange(qwen.files.tensors, {})) {
    if (!name.starts_with("model.layers.2.") && name != "model.norm.weight")
      qwen.files.tensors[std::string(absl::StripPrefix(name, "model."))] = tensor;
  }
  EXPECT_TRUE(qwen.Matches({2}, /*masked=*/false));
  EXPECT_THAT(ModelErrorOf([&] { static_cast<void>(qwen.Matches({3}, /*masked=*/false)); }),
              ::testing::HasSubstr("layers.2.input_layernorm.weight is missing"));
}

TEST(Qwen3Encoder, ReadsTheRopeOfTransformers4) {
  TinyQwen qwen;
  qwen.config = qwen.config.With("rope_parameters", "null").With("rope_scaling", "null");
  EXPECT_FALSE(qwen.Matches({2}, /*masked=*/false));
  qwen.config = qwen.config.With("rope_theta", "50");
  EXPECT_TRUE(qwen.Matches({2}, /*masked=*/false));
}

TEST(Qwen3Encoder, RefusesWhatIsNotImplementedByName) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"model_type", R"("mistral3")", "model_type"},
      {"hidden_act", R"("gelu")", "hidden_act"},
      {"use_sliding_window", "true", "use_sliding_window"},
      {"num_key_value_heads", "3", "num_key_value_heads"},
      {"head_dim", "5", "head_dim"},
      {"rope_parameters", R"({"rope_type": "yarn"})", "rope_type"},
      {"rope_scaling", R"({"type": "linear"})", "type"}};
  for (const auto& [key, value, named] : cases) {
    const weights::Config config = TinyQwen().config.With(key, value);
    EXPECT_THAT(ModelErrorOf([&] { Qwen3Encoder::Spec::Read(config); }),
                ::testing::HasSubstr(named + " = "));
  }
}

}  // namespace
}  // namespace tessera::testing
