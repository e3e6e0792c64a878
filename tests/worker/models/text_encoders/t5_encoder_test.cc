// Against what tests/models/make_text_goldens.py recorded.
#include "worker/models/text_encoders/t5_encoder.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {
namespace {

using models::T5Encoder;

// transformers' own rounding, against fp64, is a quarter of this.
constexpr double kT5Tolerance = 1e-5;

struct TinyT5 {
  explicit TinyT5(const std::string& name)
      : config(weights::Config::Read(kTestData / "text" / (name + ".json"))),
        files(weights::WeightFiles::Open(kTestData / "text" / (name + ".safetensors"))) {
    files.tensors = weights::LoadAll(files.tensors);
  }

  T5Encoder Build(const at::TensorOptions& options) const {
    return {nn::LayerFactory(), nn::Weights(weights::Checkpoint::Of(files), options),
            T5Encoder::Spec::Read(config)};
  }

  at::Tensor Run(int64_t attended = 140, at::ScalarType dtype = at::kFloat) const {
    const at::Tensor ids = files.tensors.at("ids").to(at::kLong);
    const int64_t* first = ids.const_data_ptr<int64_t>();
    nn::Step step;
    return Build(dtype).Forward({first, first + ids.numel()}, attended, step);
  }

  weights::Config config;
  weights::WeightFiles files;
};

TEST(T5Encoder, MatchesTransformers) {
  for (const char* name : {"t5_gated", "t5_relu"}) {
    const TinyT5 t5(name);
    EXPECT_TRUE(IsClose(t5.Run(), t5.files.tensors.at("unmasked"), kT5Tolerance)) << name;
    EXPECT_TRUE(IsClose(t5.Run(/*attended=*/9), t5.files.tensors.at("masked"), kT5Tolerance))
        << name;
  }
}

TEST(T5Encoder, TakesTheActivationFromItsOwnKeysAsForgesFluxHasThem) {
  TinyT5 t5("t5_gated");
  t5.config =
      t5.config.With("feed_forward_proj", "null").With("dense_act_fn", R"("gelu_pytorch_tanh")");
  EXPECT_TRUE(IsClose(t5.Run(), t5.files.tensors.at("unmasked"), kT5Tolerance));
  t5.config = t5.config.With("is_gated_act", "null");
  EXPECT_THAT(ModelErrorOf([&] { t5.Build(at::kMeta); }),
              ::testing::HasSubstr("only a gated GELU"));
}

TEST(T5Encoder, FindsTheEmbeddingUnderEitherName) {
  TinyT5 t5("t5_gated");
  const at::Tensor embedding = t5.files.tensors.at("shared.weight");
  t5.files.tensors.erase("shared.weight");
  EXPECT_THAT(ModelErrorOf([&] { t5.Build(at::kMeta); }),
              ::testing::HasSubstr("shared.weight is missing"));
  t5.files.tensors["encoder.embed_tokens.weight"] = embedding;
  EXPECT_TRUE(IsClose(t5.Run(), t5.files.tensors.at("unmasked"), kT5Tolerance));
}

TEST(T5Encoder, ChecksShapesOnTheMetaDevice) {
  TinyT5 t5("t5_gated");
  EXPECT_NO_THROW(t5.Build(at::kMeta));
  t5.config = t5.config.With("d_ff", "11");
  EXPECT_THAT(ModelErrorOf([&] { t5.Build(at::kMeta); }),
              ::testing::HasSubstr("wi_0.weight has the shape [10, 8]"));
}

TEST(T5Encoder, OutgrowsFp16WithoutOverflow) {
  TinyT5 t5("t5_gated");
  // The first feed-forward layer now adds about a million to the residual stream.
  for (const char* name : {"wi_1", "wo"}) {
    at::Tensor& weight =
        t5.files.tensors.at(c10::str("encoder.block.0.layer.1.DenseReluDense.", name, ".weight"));
    weight = weight * 1024;
  }
  EXPECT_TRUE(IsClose(t5.Run(140, at::kHalf), t5.Run(), 2e-2));
}

TEST(T5Encoder, RefusesWhatIsNotImplementedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"model_type", R"("umt5")"},
      {"feed_forward_proj", R"("gated-silu")"},
      {"dense_act_fn", R"("gelu")"},
      {"is_gated_act", "false"},
      {"is_decoder", "true"},
      {"relative_attention_num_buckets", "3"},
      {"relative_attention_max_distance", "8"}};
  for (const auto& [key, value] : cases) {
    const weights::Config config = TinyT5("t5_gated").config.With(key, value);
    EXPECT_THAT(ModelErrorOf([&] { T5Encoder::Spec::Read(config); }),
                ::testing::HasSubstr(c10::str(key, " = ", value)));
  }
}

}  // namespace
}  // namespace tessera::testing
