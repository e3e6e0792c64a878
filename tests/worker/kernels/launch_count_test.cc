// What a whole step issues on the tuned path, from the engine's plan to the sampler's update.
#include <map>
#include <string>

#include <ATen/core/dispatch/Dispatcher.h>
#include <gtest/gtest.h>
#include <torch/library.h>

#include "tests/support/files.h"
#include "tests/support/scoped_variable.h"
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
    summary = std::to_string(launches) + " kernels and library calls";
    for (const auto& [name, calls] : aten_calls) {
      launches += calls;
      summary += ", " + std::to_string(calls) + " " + name;
    }
  }
  void BeforeDecoding() override {}
  void AfterDecoding() override {}

  int64_t launches = 0;
  std::string summary;

 private:
  int steps_;
  torch::Library library_{torch::Library::IMPL, "_", kCounting, __FILE__, __LINE__};
  c10::impl::IncludeDispatchKeyGuard counting_{kCounting};
};

class LaunchCount : public ::testing::Test {
 protected:
  // A graph's replay would copy three inputs in and one output out.
  static constexpr int64_t kAroundGraph = 4;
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

}  // namespace
}  // namespace tessera::testing
