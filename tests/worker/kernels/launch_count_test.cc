// What a whole step issues on the tuned path, from the engine's plan to the sampler's update.
#include <map>
#include <string>

#include <ATen/core/dispatch/Dispatcher.h>
#include <gtest/gtest.h>
#include <torch/library.h>

#include "tests/support/files.h"
#include "tests/support/scoped_variable.h"
#include "tests/support/transformer_folder.h"
#include "tests/worker/kernels/simulator/launches.h"
#include "worker/engine/dry_run.h"

namespace tessera::testing {
namespace {

constexpr c10::DispatchKey kCounting = c10::DispatchKey::TESTING_ONLY_GenericMode;

std::map<std::string, int64_t> aten_calls;

// Counts each operation that is not made of others, but for views and allocations.
void CountCall(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const c10::DispatchKeySet below =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kCounting);
  if (op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) {
    return op.redispatchBoxed(below, stack);
  }
  const c10::FunctionSchema& schema = op.schema();
  const c10::AliasInfo* alias =
      schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  const bool is_view = (alias != nullptr && !alias->isWrite() && !schema.is_mutable()) ||
                       schema.name() == "aten::_unsafe_view";
  if (!simulator::is_in_library && !is_view && schema.name().find("empty") == std::string::npos)
    ++aten_calls[schema.name()];
  const c10::impl::ExcludeDispatchKeyGuard once(kCounting);
  op.redispatchBoxed(below, stack);
}

// Counts the last of a dry run's steps.
class LastStep final : public engine::DryRunObserver {
 public:
  explicit LastStep(int steps) : steps_(steps) {
    library_.fallback(torch::CppFunction::makeFromBoxedFunction<&CountCall>());
  }

  void OnStepsIssued(int count) override {
    if (count < steps_) {
      aten_calls.clear();
      simulator::launches = 0;
      return;
    }
    launches = simulator::launches;
    calls = aten_calls;
    summary = std::to_string(launches) + " kernels and library calls";
    for (const auto& [name, times] : calls) {
      launches += times;
      summary += ", " + std::to_string(times) + " " + name;
    }
  }
  void BeforeDecoding() override {}
  void AfterDecoding() override {}

  int64_t launches = 0;
  std::map<std::string, int64_t> calls;  // Those of ATen.
  std::string summary;

 private:
  int steps_;
  torch::Library library_{torch::Library::IMPL, "_", kCounting, __FILE__, __LINE__};
  c10::impl::IncludeDispatchKeyGuard counting_{kCounting};
};

// A graph's replay would copy three inputs in and one output out.
constexpr int64_t kAroundGraph = 4;

class LaunchCount : public ::testing::Test {
 protected:
  // With fewer than ten for each block, the count has missed something.
  static constexpr int64_t kTooFew = 700;

  // The built-in model's widths, with SDXL's depth: 17 resnets and 70 transformer blocks.
  LaunchCount() {
    setup.files = {.model = scratch_.CopyPostcard(), .random_weights = true};
    setup.dtype = Dtype::kFp16;
    const std::filesystem::path config = setup.files.model + "/unet/config.json";
    ReplaceInFile(config, R"("layers_per_block": 1)", R"("layers_per_block": 2)");
    ReplaceInFile(config, R"("transformer_layers_per_block": [)",
                  R"("transformer_layers_per_block": [1, 2, 10], "_was": [)");
  }

  void ExpectAtMost(int64_t most) {
    const int steps = 2 + (setup.layout.is_displaced() ? setup.layout.warmup_steps + 1 : 0);
    LastStep step(steps);
    const auto result =
        engine::DryRun(setup, {.size = Extent{128, 32}, .steps = steps, .observer = &step});
    ASSERT_TRUE(result.ok()) << result.status();
    EXPECT_EQ(std::ranges::count_if(
                  result->weights,
                  [](const auto& weight) { return weight.first.ends_with("ff.net.2.weight"); }),
              70);
    RecordProperty("launches", std::to_string(step.launches + kAroundGraph) + ": " + step.summary);
    EXPECT_LE(step.launches + kAroundGraph, most) << step.summary;
    EXPECT_GT(step.launches, kTooFew) << step.summary;
  }

  engine::Setup setup;

 private:
  ScratchFolder scratch_;
  ScopedVariable cache_{"TESSERA_CACHE", (scratch_ / "cache").c_str()};
};

TEST_F(LaunchCount, Fp16) { ExpectAtMost(1000); }

TEST_F(LaunchCount, Fp8) {
  setup.quantize = Quantize::kFp8;
  ExpectAtMost(1250);
}

TEST_F(LaunchCount, ADisplacedRank) {
  setup.layout = {.mesh = {.cfg = 2, .patch = 4},
                  .patch_mode = PatchMode::kCorrectedAsyncGn,
                  .warmup_steps = 0};
  setup.rank = 1;
  setup.has_no_peers = true;
  ExpectAtMost(1200);
}

// The published depths, with one head of 32 channels, which LibTorch attends to as it does at 128.
class TransformerLaunchCount : public ::testing::Test {
 protected:
  // The most in a step beside the blocks': embeddings, RoPE, the ends and the sampler's update.
  static constexpr int64_t kMostBesideBlocks = 50;

  TransformerLaunchCount() {
    setup.dtype = Dtype::kBf16;
    setup.has_no_peers = true;  // And so the model's default guidance.
  }

  void ExpectFlux(int64_t each_double, int64_t each_single) {
    const TransformerFolder model("FluxPipeline");
    model.Write(
        "transformer/config.json",
        R"({"num_attention_heads": 1, "attention_head_dim": 32, "axes_dims_rope": [8, 12, 12],
                    "in_channels": 16, "joint_attention_dim": 8, "pooled_projection_dim": 32,
                    "guidance_embeds": true})");
    model.AddClip();
    model.AddT5("_2");
    model.AddImageVae("AutoencoderKL");
    Expect(model, 19 + 38, 19 * each_double + 38 * each_single);
  }

  // One of eight ranks, with a head and two tokens of the image. Each of its transfers is one call.
  void ExpectFluxRank(int64_t each_double, int64_t each_single) {
    const TransformerFolder model("FluxPipeline");
    model.Write(
        "transformer/config.json",
        R"({"num_attention_heads": 8, "attention_head_dim": 32, "axes_dims_rope": [8, 12, 12],
                    "num_layers": 3, "num_single_layers": 6, "in_channels": 16,
                    "joint_attention_dim": 8, "pooled_projection_dim": 32})");
    model.AddClip();
    model.AddT5("_2");
    model.AddImageVae("AutoencoderKL");
    setup.layout.mesh.sequence = 8;
    constexpr int64_t kSharing = 4;  // Of the modulations and the output.
    Expect(model, 3 + 6, 3 * each_double + 6 * each_single + kSharing, {64, 64});
  }

  void ExpectKlein(int64_t each_double, int64_t each_single) {
    const TransformerFolder model("Flux2KleinPipeline");
    model.Write("model_index.json",
                R"({"_class_name": "Flux2KleinPipeline", "is_distilled": true})");
    model.Write("transformer/config.json",
                R"({"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 1,
                    "attention_head_dim": 32, "axes_dims_rope": [8, 8, 8, 8], "in_channels": 16,
                    "joint_attention_dim": 96, "guidance_embeds": false})");
    model.AddQwen();
    model.AddImageVae("AutoencoderKLFlux2");
    Expect(model, 5 + 20, 5 * each_double + 20 * each_single);
  }

  // Turbo. With three heads, so that its hidden layer's width is a multiple of 16 too.
  void ExpectZImage(int64_t each) {
    const TransformerFolder model("ZImagePipeline");
    model.Write("scheduler/scheduler_config.json",
                R"({"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3})");
    model.Write("transformer/config.json",
                R"({"n_heads": 3, "dim": 96, "axes_dims": [8, 12, 12], "in_channels": 4,
                    "cap_feat_dim": 32})");
    model.AddQwen();
    model.AddImageVae("AutoencoderKL");
    Expect(model, 2 + 30, (2 + 30) * each);
  }

  engine::Setup setup;

 private:
  void Expect(const TransformerFolder& model, int64_t blocks, int64_t in_blocks,
              Extent size = {32, 32}) {
    setup.files = model.files();
    LastStep step(2);
    const auto result = engine::DryRun(setup, {.size = size, .steps = 2, .observer = &step});
    ASSERT_TRUE(result.ok()) << result.status();
    RecordProperty("launches", std::to_string(step.launches + kAroundGraph) + ": " + step.summary);
    EXPECT_GT(step.launches, in_blocks) << step.summary;
    EXPECT_LE(step.launches + kAroundGraph, in_blocks + kMostBesideBlocks) << step.summary;
    // A block asks nothing else of ATen, so there is no copy on either side of attention.
    constexpr char kAttention[] = "aten::_scaled_dot_product_flash_attention_for_cpu";
    EXPECT_EQ(step.calls[kAttention], blocks) << step.summary;
    EXPECT_LT(step.calls["aten::clone"] + step.calls["aten::copy_"], 5) << step.summary;
  }

  ScratchFolder scratch_;
  ScopedVariable cache_{"TESSERA_CACHE", (scratch_ / "cache").c_str()};
};

// A stream has four products, two norms and its heads' norm, and a block one attention. A
// single-stream block has one norm less.
TEST_F(TransformerLaunchCount, Flux) { ExpectFlux(15, 7); }

// The inputs of the two contracting products are quantised.
TEST_F(TransformerLaunchCount, FluxInFp8) {
  setup.quantize = Quantize::kFp8;
  ExpectFlux(19, 9);
}

// A pass after cuBLASLt does the gate and the residual.
TEST_F(TransformerLaunchCount, FluxWithoutHoppersProduct) {
  setup.left_out = {"hopper_linear"};
  ExpectFlux(19, 9);
}

// On either side of attention there is one launch for all the ranks' parts, and one all-to-all.
TEST_F(TransformerLaunchCount, ASequenceRank) { ExpectFluxRank(15 + 4, 7 + 4); }

TEST_F(TransformerLaunchCount, Klein) { ExpectKlein(15, 7); }

TEST_F(TransformerLaunchCount, KleinInFp8) {
  setup.quantize = Quantize::kFp8;
  ExpectKlein(19, 9);
}

TEST_F(TransformerLaunchCount, ZImage) { ExpectZImage(10); }

TEST_F(TransformerLaunchCount, ZImageInFp8) {
  setup.quantize = Quantize::kFp8;
  ExpectZImage(12);
}

}  // namespace
}  // namespace tessera::testing
