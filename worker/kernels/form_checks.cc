#include "worker/kernels/form_checks.h"

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/runtime.h"

namespace tessera::kernels {
namespace {

struct NamedActivation {
  const char* name;
  Activation kind;
};
constexpr std::array<NamedActivation, 3> kActivations = {{{"GEGLU", Activation::kGeglu},
                                                          {"SwiGLU", Activation::kSwiglu},
                                                          {"GELU", Activation::kTanhGelu}}};

class FormCheck {
 public:
  FormCheck(Form form, const ComparisonOptions& options) : form_(form), options_(options) {}

  std::vector<Comparison> Run() && {
    switch (form_) {
      case Form::kGroupNorm:
        GroupNorms();
        break;
      case Form::kRowNorm:
        RowNorms();
        break;
      case Form::kQkNorm:
        QkNorm();
        HeadNorm();
        break;
      case Form::kEpilogue:
        Epilogues();
        break;
      case Form::kQuantise:
        Quantising();
        break;
      case Form::kLibraryLinear:
      case Form::kHopperLinear:
        Linears();
        break;
      case Form::kLibraryConv:
      case Form::kHopperConv:
        Convolutions();
        break;
      case Form::kHopperAttention:
        Attentions();
        break;
      case Form::kSampler:
        Sampler();
        break;
      case Form::kCopy:
        Copies();
        break;
      case Form::kWire:
        Levels();
        break;
    }
    return std::move(comparisons_);
  }

 private:
  using Layer = std::function<ScaledTensor(const AtenOps&)>;

  // A value that falls on the other side of a rounding to e4m3 is off by 32 in 448 at most.
  static constexpr double kFp8Step = 0.072;
  // Tensor cores add fp8 products up with some 14 bits.
  static constexpr double kFp8Sums = 0.01;

  at::ScalarType dtype() const { return options_.tensors.dtype().toScalarType(); }

  at::Tensor Random(at::IntArrayRef shape, double deviation = 1) const {
    return (at::randn(shape, options_.tensors.dtype(at::kFloat)) * deviation).to(dtype());
  }

  std::vector<Precision> Precisions() const {
    if (!options_.fp8) return {Precision::kSame};
    return {Precision::kSame, Precision::kFp8};
  }

  // Enough that every multiprocessor takes more than one tile of 1,280 columns.
  static int64_t ManyRows() { return 24 * int64_t{gpu::Multiprocessors()} + 7; }

  void Compare(const std::string& name, const Layer& layer, double allowance = 0) {
    // The reference rounds after each of its operations.
    const double roundings = dtype() == at::kFloat ? 1e-4 : dtype() == at::kHalf ? 4e-3 : 3e-2;
    const AtenOps reference;
    const ScaledTensor result = layer(reference);
    const at::Tensor expected = result.Widened(at::kFloat).to(at::kFloat);
    Comparison comparison = {
        .layer = c10::str(name, result.is_fp8() ? " to fp8" : "", ", ", dtype()),
        .tolerance = roundings + allowance + (result.is_fp8() ? kFp8Step : 0)};
    EveryWay ways;
    const FusedOps fused({form_}, ways);
    at::Tensor worst = expected.new_zeros({});
    double fastest = std::numeric_limits<double>::infinity();
    do {
      const ScaledTensor actual = layer(fused);
      TORCH_CHECK(actual.values.sizes() == expected.sizes(), name, " has the wrong shape");
      worst = at::maximum(worst, (actual.Widened(at::kFloat) - expected).abs_().max());
      if (options_.timed) fastest = std::min(fastest, gpu::Seconds([&] { layer(fused); }));
      // The next way gets this memory, and must not pass for what it leaves unwritten.
      actual.values.zero_();
    } while (ways.Next() && !ways.is_plain());
    if (options_.replay) {
      ways.Rewind();
      ScaledTensor replayed;
      options_.replay([&] { replayed = layer(fused); });
      worst = at::maximum(worst, (replayed.Widened(at::kFloat) - expected).abs_().max());
    }
    comparison.error = (worst / expected.abs().max()).item<double>();
    if (options_.timed) {
      comparison.fused_seconds = fastest;
      comparison.reference_seconds = gpu::Seconds([&] { layer(reference); });
    }
    comparisons_.push_back(std::move(comparison));
  }

  void GroupNorms() {
    const at::Tensor x = Random({2, 9, 13, 160}) + 1;
    const at::Tensor shift = Random({2, 160});
    GroupNormParameters norm = {16, 1e-5, Random({160}), Random({160})};
    norm.fp8_scale = GroupNormFp8Scale(norm);
    for (const Precision precision : Precisions()) {
      Compare(
          "group norm",
          [&](const AtenOps& ops) {
            return ops.GroupNorm(x, norm, {shift, true, precision}, {});
          },
          // Its scale is not fitted to the largest value, so a step is up to an eighth of that.
          precision == Precision::kFp8 ? 0.125 - kFp8Step : 0);
    }
    Compare("group norm of a skip", [&](const AtenOps& ops) {
      const auto [joined, normal] =
          ops.GroupNormOfJoined(x.slice(3, 0, 96), x.slice(3, 96), norm, {});
      return at::cat({joined, normal.values});
    });
    Compare("group norm of a band", [&](const AtenOps& ops) {
      BandMoments bands = {.table = x.new_empty({2, 2, 2, 16}, at::kFloat), .share = 0.5};
      for (bands.band = 0; bands.band < 2; ++bands.band)
        ops.GroupMoments(x + bands.band, shift, bands);
      bands.band = 0;
      std::vector<at::Tensor> results;
      for (const MomentAge age : {MomentAge::kCorrected, MomentAge::kStale, MomentAge::kFresh}) {
        bands.age = age;
        results.push_back(ops.GroupNorm(x * 1.25, norm, {shift}, bands).values);
      }
      return at::cat(results);
    });
  }

  void RowNorms() {
    for (const int64_t channels : {648, 2056}) {
      const at::Tensor x = (Random({2, 6, channels}) + 1).slice(1, 1);
      const at::Tensor weight = Random({channels});
      const at::Tensor scale = Random({2, channels});
      const at::Tensor shift = Random({2, channels});
      for (const Precision precision : Precisions()) {
        Compare(c10::str("layer norm of ", channels), [&](const AtenOps& ops) {
          return ops.LayerNorm(x, scale[0], shift[0], 1e-5, precision);
        });
        Compare(c10::str("modulated RMS norm of ", channels), [&](const AtenOps& ops) {
          return ops.ModulatedNorm(x, {.epsilon = 1e-6, .scale = scale, .shift = shift}, precision);
        });
        Compare(c10::str("weighted RMS norm of ", channels), [&](const AtenOps& ops) {
          return ops.ModulatedNorm(x, {.epsilon = 1e-6, .weight = weight, .scale = scale},
                                   precision);
        });
      }
      const at::Tensor residual = Random(x.sizes());
      Compare(
          c10::str("gated RMS norm of ", channels, " with a residual"),
          [&](const AtenOps& ops) { return ops.AddNormalised(residual, x, weight, 1e-5, scale); });
    }
  }

  void QkNorm() {
    const at::Tensor x = Random({2, 5, 792});
    const at::Tensor weight = Random({2, 264});
    const at::Tensor rope = at::view_as_complex(Random({2, 5, 132, 2}).to(at::kFloat));
    Compare("RMS norm with RoPE", [&](const AtenOps& ops) {
      at::Tensor y = x.clone();
      ops.NormaliseQk(y.narrow(-1, 0, 528), weight, 1e-5, rope);
      return y;
    });
  }

  void HeadNorm() {
    constexpr int64_t kHeads = 11;
    const at::Tensor x = Random({2, 6, 3 * kHeads * 128});
    const at::Tensor weights = Random({2, 128});
    const at::Tensor rope = at::view_as_complex(Random({2, 5, 64, 2}).to(at::kFloat));
    Compare("RMS norm of each head with RoPE", [&](const AtenOps& ops) {
      at::Tensor y = x.clone();
      ops.NormaliseHeads(y.slice(1, 1).narrow(-1, 0, 2 * kHeads * 128), weights[0], weights[1],
                         1e-6, rope);
      return y;
    });
  }

  void Epilogues() {
    const at::Tensor x = Random({2, 9, 7, 16});
    const at::Tensor filter = ChannelsFirst(Random({16, 3, 3, 16}, 0.1));
    const at::Tensor bias = Random({16});
    for (const NamedActivation& each : kActivations)
      Compare(each.name, [&](const AtenOps& ops) { return ops.Activate(x.clone(), each.kind); });
    const at::Tensor gate = Random({2, 16});
    const at::Tensor residual = Random({2, 10, 7, 16}).slice(1, 1);
    Compare("gate and residual", [&](const AtenOps& ops) {
      at::Tensor y = x.new_ones({2, 11, 7, 16});
      ops.ApplyEpilogue(x.clone(), Activation::kNone, residual, gate, y.slice(1, 2));
      return y;
    });
    Compare("bias and residual", [&](const AtenOps& ops) {
      return ops.Conv2d(x, filter, bias, 1, {1, 1}, x);
    });
  }

  void Quantising() {
    for (const int64_t channels : {656, 2064, 5136}) {
      const at::Tensor x = Random({7, channels});
      Compare(c10::str("rows of ", channels),
              [&](const AtenOps& ops) { return ops.QuantiseRows(x); });
    }
    for (const int64_t channels : {2064, 10256}) {
      const at::Tensor x = Random({3, 16});
      const at::Tensor weight = Random({channels, 16}, 0.25);
      for (const NamedActivation& each : kActivations) {
        Compare(c10::str(each.name, " of ", channels),
                [&](const AtenOps& ops) { return ops.QuantisedLinear(x, weight, {}, each.kind); });
      }
    }
  }

  void Linears() {
    constexpr int64_t kIn = 336;
    constexpr int64_t kOut = 1312;
    const bool is_ours = form_ == Form::kHopperLinear;
    if (is_ours && dtype() == at::kFloat) return;
    const at::Tensor bias = Random({kOut});
    const at::Tensor residual = Random({2, ManyRows(), kOut});
    const at::Tensor gate = is_ours ? Random({2, kOut}) : at::Tensor();
    for (const Precision precision : Precisions()) {
      const bool is_fp8 = precision == Precision::kFp8;
      if (is_fp8 && !is_ours) continue;
      const auto operand = [&](const at::Tensor& values) {
        return is_fp8 ? AtenOps().QuantiseRows(values) : values;
      };
      const ScaledTensor x = operand(Random({2, ManyRows(), kIn}));
      const ScaledTensor weight = operand(Random({kOut, kIn}, 0.05));
      const auto compare = [&](const char* name, const Layer& layer) {
        Compare(c10::str(is_fp8 ? "fp8 " : "", "linear with ", name), layer, is_fp8 ? kFp8Sums : 0);
      };
      compare("a residual", [&](const AtenOps& ops) {
        return ops.Linear(x, weight, bias, Activation::kNone, residual, gate, {});
      });
      for (const NamedActivation& each : kActivations) {
        // As in the models that have it. In fp8 there is always a bias.
        const at::Tensor added = each.kind == Activation::kSwiglu && !is_fp8 ? at::Tensor() : bias;
        compare(each.name, [&](const AtenOps& ops) {
          return ops.Linear(x, weight, added, each.kind, {}, {}, {});
        });
      }
    }
  }

  void Convolutions() {
    if (dtype() == at::kFloat) return;
    const bool is_ours = form_ == Form::kHopperConv;
    const int64_t height = ManyRows() / 4;
    const at::Tensor x = Random({2, height, 19, 80});
    const at::Tensor filter = ChannelsFirst(Random({168, 3, 3, 80}, 0.04));
    const at::Tensor bias = Random({168});
    const at::Tensor residual = Random({2, height, 19, 168});
    Compare("convolution with a residual", [&](const AtenOps& ops) {
      return ops.Conv2d(x, filter, bias, 1, {1, 1}, residual);
    });
    // Fewer rows than a tile has.
    const at::Tensor band = Random({1, 6, 19, 80});
    Compare("strided convolution of a band", [&](const AtenOps& ops) {
      return ops.Conv2d(band, filter, bias, 2, {0, 1}, {});
    });
    if (!is_ours) return;
    const at::Tensor point = ChannelsFirst(Random({168, 1, 1, 80}, 0.1));
    Compare("1x1 convolution", [&](const AtenOps& ops) {
      return ops.Conv2d(x, point, bias, 1, {0, 0}, {});
    });
    Compare("upsampling convolution", [&](const AtenOps& ops) {
      return ops.UpsampledConv2d(x, ops.FoldUpsampling(filter), bias);
    });
    if (!options_.fp8) return;
    const at::Tensor scales = Random({168, 1, 1, 1}).to(at::kFloat).abs() / 64;
    const ScaledTensor fp8_x(x.to(at::kFloat8_e4m3fn), at::full({1}, 0.5, scales.options()));
    const ScaledTensor fp8_filter((filter * 128).to(at::kFloat8_e4m3fn), scales);
    Compare(
        "fp8 convolution",
        [&](const AtenOps& ops) {
          return ops.Conv2d(fp8_x, fp8_filter, bias, 1, {1, 1}, residual);
        },
        kFp8Sums);
  }

  void Attentions() {
    if (dtype() == at::kFloat) return;
    const WithoutCudnnAttention builds_no_plan;
    // With these heads, blocks share multiprocessors.
    const int64_t channels = 64 * (2 + int64_t{gpu::Multiprocessors()} / 8);
    const at::Tensor qkv = Random({2, 709, 3 * channels}, 1.5);
    const at::Tensor query = qkv.slice(2, 0, channels);
    const at::Tensor key_value = qkv.slice(2, channels);
    Compare("self-attention", [&](const AtenOps& ops) {
      return ops.Attention(query, key_value, 64, /*causal=*/false, {});
    });
    const at::Tensor bias = Random({2, 77}, 2);
    bias.slice(1, 40).fill_(-10000);
    Compare("cross-attention with padding", [&](const AtenOps& ops) {
      return ops.Attention(query, key_value.slice(1, 0, 77), 64, /*causal=*/false, bias);
    });
  }

  void Sampler() {
    const SamplerOperands operands = {Random({301}).to(at::kFloat), Random({301}).to(at::kFloat),
                                      Random({301}), Random({301}), 5};
    Compare("guidance and a sampler's step", [&](const AtenOps& ops) {
      const auto [latents, estimate] = ops.SamplerStep(operands, {0.9F, -0.2F, 0.3F, 1.1F, -0.4F});
      return at::cat({latents, estimate});
    });
  }

  void Copies() {
    for (const int64_t channels : {3, 64}) {
      const at::Tensor x = Random({2, 5, 7, 2 * channels});
      Compare(c10::str("copies of ", channels, " channels"), [&](const AtenOps& ops) {
        at::Tensor y = x.new_ones({2, 8, 7, channels});
        ops.CopyAll(std::array<Copy, 2>{
            {{y.narrow(1, 0, 1), {}}, {y.narrow(1, 2, 5), x.narrow(3, 0, channels)}}});
        return y;
      });
    }
  }

  // Of values that lie on the levels, so that no rounding can go either way.
  void Levels() {
    for (const int bits : {2, 4, 8}) {
      const at::Tensor x = (at::arange(1024, options_.tensors.dtype(at::kInt)) * 37)
                               .remainder(1 << bits)
                               .view({2, 512})
                               .to(dtype());
      Compare(c10::str("int", bits, " there and back"), [&](const AtenOps& ops) {
        const at::Tensor encoded = ops.EncodeLevels(x, {bits});
        return at::cat({ops.DecodeLevels(encoded, bits, 512, dtype()),
                        AtenOps().DecodeLevels(encoded, bits, 512, dtype())});
      });
    }
  }

  Form form_;
  ComparisonOptions options_;
  std::vector<Comparison> comparisons_;
};

}  // namespace

std::vector<Comparison> CompareWithReference(Form form, const ComparisonOptions& options) {
  EveryWay unused;
  if (!FusedOps({form}, unused).Uses(form)) return {};
  return FormCheck(form, options).Run();
}

}  // namespace tessera::kernels
