// Prints each fused operation's time beside ATen's, at the shapes of SDXL at 1024x1024 with
// guidance. Both are replayed from a CUDA graph, as a step is.
#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <functional>
#include <string>
#include <string_view>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

#include "worker/kernels/fused_ops.h"

namespace tessera::kernels {
namespace {

// The median over several replays.
double Microseconds(const std::function<void()>& work) {
  constexpr int kCallsPerGraph = 20;
  work();  // Chooses the algorithms.
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  for (int call = 0; call < kCallsPerGraph; ++call) work();
  graph.capture_end();
  std::array<float, 11> milliseconds;
  for (float& time : milliseconds) {
    c10::cuda::CUDAEvent start(cudaEventDefault);
    c10::cuda::CUDAEvent end(cudaEventDefault);
    graph.replay();  // Keeps the GPU busy while the timed one is queued.
    start.record();
    graph.replay();
    end.record();
    end.synchronize();
    time = start.elapsed_time(end);
  }
  std::ranges::sort(milliseconds);
  return 1e3 * milliseconds[milliseconds.size() / 2] / kCallsPerGraph;
}

// The bandwidth counts each of `inputs` and the result once.
void Compare(const std::string& name, at::TensorList inputs,
             const std::function<at::Tensor(const AtenOps&)>& operation) {
  auto bytes = static_cast<double>(operation(AtenOps()).nbytes());
  for (const at::Tensor& input : inputs) bytes += static_cast<double>(input.nbytes());
  const double aten = Microseconds([&] { operation(AtenOps()); });
  const double fused = Microseconds([&] { operation(FusedOps()); });
  std::printf("%-22s %-22s %9.1f %9.0f %9.1f %9.0f %7.2f\n", name.c_str(),
              c10::str(inputs[0].sizes()).c_str(), aten, bytes / aten / 1e3, fused,
              bytes / fused / 1e3, aten / fused);
}

struct Level {
  int64_t batch;
  int64_t side;
  int64_t channels;
};

class Benchmark {
 public:
  explicit Benchmark(at::ScalarType dtype) : options_(at::dtype(dtype).device(at::kCUDA)) {}

  void GroupNorms(const Level& level) const {
    const at::Tensor x = Picture(level);
    const at::Tensor shift = Random({level.batch, level.channels});
    const GroupNormParameters norm = {32, 1e-5, Random(level.channels), Random(level.channels)};
    const at::Tensor ones = at::ones({level.batch, norm.groups}, options_.dtype(at::kFloat));
    Compare("group norm", x,
            [&](const AtenOps& ops) { return ops.GroupNorm(x, shift, norm, true); });
    Compare("  moments", x,
            [&](const AtenOps& ops) { return ops.GroupMoments(x, shift, norm.groups); });
    Compare("  apply", x, [&](const AtenOps& ops) {
      return ops.GroupNormApply(x, shift, ones, ones, norm, true);
    });
  }

  void Convolution(const Level& level) const {
    const at::Tensor x = Picture(level);
    const at::Tensor residual = Picture(level);
    const at::Tensor weight = Random({level.channels, 3, 3, level.channels}).permute({0, 3, 1, 2});
    const at::Tensor bias = Random(level.channels);
    Compare("3x3 with residual", {x, weight, residual}, [&](const AtenOps& ops) {
      return ops.Conv2d(x, weight, bias, 1, {1, 1}, residual);
    });
  }

  void TransformerBlock(const Level& level) const {
    const int64_t channels = level.channels;
    const at::Tensor x = Picture(level);
    const at::Tensor weight = Random(channels);
    const at::Tensor wide = Picture({level.batch, level.side, 8 * channels});
    Compare("layer norm", x,
            [&](const AtenOps& ops) { return ops.LayerNorm(x, weight, weight, 1e-5); });
    Compare("GEGLU", wide,
            [&](const AtenOps& ops) { return ops.Activate(wide, Activation::kGeglu); });
    for (const int64_t width : {channels, 4 * channels}) {
      const at::Tensor rows = Picture({level.batch, level.side, width}).flatten(0, -2);
      Compare("to fp8", rows, [&](const AtenOps& ops) { return ops.QuantiseRows(rows).values; });
    }
    Product("linear, QKV", x, 3 * channels, Activation::kNone, {});
    Product("linear with residual", Picture(level), channels, Activation::kNone, x);
    Product("linear with GEGLU", x, 8 * channels, Activation::kGeglu, {});
    Product("linear with residual", Picture({level.batch, level.side, 4 * channels}), channels,
            Activation::kNone, x);
  }

  // Of the keys and values of one band in four.
  void Wire(const Level& level, int bits) const {
    const at::Tensor x = Picture({level.batch, level.side / 2, 2 * level.channels}).flatten(1);
    const at::Tensor encoded = AtenOps().EncodeLevels(x, {bits});
    Compare(c10::str("encode int", bits), x,
            [&](const AtenOps& ops) { return ops.EncodeLevels(x, {bits}); });
    Compare(c10::str("decode int", bits), encoded, [&](const AtenOps& ops) {
      return ops.DecodeLevels(encoded, bits, x.size(1), x.scalar_type());
    });
  }

 private:
  at::Tensor Random(at::IntArrayRef shape) const { return at::randn(shape, options_); }
  at::Tensor Picture(const Level& level) const {
    return Random({level.batch, level.side, level.side, level.channels});
  }

  void Product(const std::string& name, const at::Tensor& x, int64_t out, Activation activation,
               const at::Tensor& residual) const {
    const at::Tensor weight = Random({out, x.size(-1)}) / 32;
    const at::Tensor bias = Random(out);
    Compare(name, {x, weight, residual.defined() ? residual : bias},
            [&](const AtenOps& ops) { return ops.Linear(x, weight, bias, activation, residual); });
  }

  at::TensorOptions options_;
};

void RunBenchmark(at::ScalarType dtype) {
  const c10::InferenceMode as_in_a_worker;
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setBenchmarkCuDNN(true);
  at::globalContext().setAllowTF32CuDNN(false);
  const c10::cuda::CUDAStreamGuard on_capture_stream(c10::cuda::getStreamFromPool());
  std::printf("%-22s %-22s %9s %9s %9s %9s %7s\n", "operation", "input", "ATen us", "GB/s",
              "fused us", "GB/s", "gain");

  const Benchmark benchmark(dtype);
  const std::array<Level, 3> unet = {{{2, 128, 320}, {2, 64, 640}, {2, 32, 1280}}};
  const std::array<Level, 3> with_skips = {{{2, 128, 960}, {2, 64, 1920}, {2, 32, 2560}}};
  const std::array<Level, 3> vae = {{{1, 256, 512}, {1, 512, 256}, {1, 1024, 128}}};
  for (const auto& levels : {unet, with_skips, vae}) {
    for (const Level& level : levels) benchmark.GroupNorms(level);
  }
  for (const auto& levels : {unet, vae}) {
    for (const Level& level : levels) benchmark.Convolution(level);
  }
  benchmark.TransformerBlock(unet[1]);
  benchmark.TransformerBlock(unet[2]);
  for (const int bits : {8, 4, 2}) benchmark.Wire(unet[2], bits);
}

}  // namespace
}  // namespace tessera::kernels

int main(int argc, char** argv) {
  const std::string_view dtype = argc > 1 ? argv[1] : "fp16";
  if (argc > 2 || (dtype != "fp16" && dtype != "bf16" && dtype != "fp32")) {
    std::fputs("usage: kernel_benchmark [fp16|bf16|fp32]\n", stderr);
    return 2;
  }
  if (!at::hasCUDA()) {
    std::fputs("kernel_benchmark: no GPU can be used\n", stderr);
    return 1;
  }
  try {
    tessera::kernels::RunBenchmark(dtype == "fp16"   ? at::kHalf
                                   : dtype == "bf16" ? at::kBFloat16
                                                     : at::kFloat);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kernel_benchmark: %s\n", error.what());
    return 1;
  }
}
