// The norms on their kernels.
#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

// weight, bias: [batch or 1, channels].
ScaledTensor LaunchRowNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           gpu::RowNormArguments arguments, Precision precision) {
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_x = x.contiguous();
  const int64_t samples = x.dim() > 1 ? x.size(0) : 1;
  const at::Tensor weights = DenseRows(weight, samples, x.size(-1));
  const at::Tensor biases = DenseRows(bias, samples, x.size(-1));
  ScaledTensor y = precision == Precision::kSame
                       ? ScaledTensor(x.new_empty(x.sizes()))
                       : ScaledTensor(x.new_empty(x.sizes(), at::kFloat8_e4m3fn),
                                      x.new_empty(WithChannels(x, 1), at::kFloat));
  arguments.element = ElementOf(x);
  arguments.rows = RowsOf(x);
  arguments.sample_rows = RowsOf(x) / samples;
  arguments.channels = x.size(-1);
  arguments.x = DataOf(dense_x);
  arguments.weight = PerSampleOf(weights);
  arguments.bias = PerSampleOf(biases);
  arguments.y = y.values.data_ptr();
  arguments.scales = FloatsOf(y.scales);
  gpu::NormaliseRows(arguments, gpu::CurrentStream());
  return y;
}

// A group norm's tensors, laid out for the kernels.
class GroupOperands {
 public:
  static bool Fit(const at::Tensor& x, int64_t channels, const at::Tensor& shift, int64_t groups,
                  const BandMoments& bands) {
    const at::Tensor& table = bands.table;
    return AreAlike(x, {shift}) && x.dim() == 4 && groups > 0 && channels % groups == 0 &&
           channels / groups <= gpu::kMaxChannelsPerGroup &&
           (!table.defined() ||
            (HasShape(table, {table.size(0), x.size(0), 2, groups}) && bands.band < table.size(0) &&
             table.scalar_type() == at::kFloat && table[0][0].is_contiguous()));
  }

  static bool Fit(const at::Tensor& x, int64_t channels, const at::Tensor& shift,
                  const GroupNormParameters& parameters, const BandMoments& bands) {
    return Fit(x, channels, shift, parameters.groups, bands) &&
           AreAlike(x, {parameters.weight, parameters.bias}) &&
           HasShape(parameters.weight, channels) && HasShape(parameters.bias, channels);
  }

  GroupOperands(const at::Tensor& x, const at::Tensor& shift, int64_t groups,
                const BandMoments& bands)
      : on_device_(x.device()),
        x_(x.contiguous()),
        shift_(DenseRows(shift, x.size(0), x.size(3))),
        scratch_(x.new_empty({x.size(0), groups, gpu::kScratchPerGroup}, at::kFloat)),
        input_{.element = ElementOf(x),
               .batch = x.size(0),
               .pixels = x.size(1) * x.size(2),
               .channels = x.size(3),
               .groups = groups,
               .x = x_.data_ptr(),
               .shift = PerSampleOf(shift_)} {
    if (!bands.table.defined()) return;
    table_ = {.data = FloatsOf(bands.table),
              .band_stride = bands.table.stride(0),
              .sample_stride = bands.table.stride(1),
              .bands = static_cast<int>(bands.table.size(0)),
              .band = bands.band,
              .share = static_cast<float>(bands.share),
              .age = bands.age};
  }

  // Both are contiguous, and outlast the launch.
  void FillFrom(const at::Tensor& left, const at::Tensor& right) {
    input_.left = DataOf(left);
    input_.right = DataOf(right);
    input_.left_channels = left.size(3);
  }

  void WriteMoments() const {
    gpu::GroupMoments(input_, table_, FloatsOf(scratch_), gpu::CurrentStream());
  }

  ScaledTensor Normalise(const GroupNormParameters& parameters,
                         const GroupNormFusion& fusion) const {
    const bool is_fp8 = fusion.precision == Precision::kFp8;
    TORCH_CHECK(!is_fp8 || parameters.fp8_scale.defined(), "this group norm has no scale for fp8");
    const at::Tensor weight = parameters.weight.contiguous();
    const at::Tensor bias = parameters.bias.contiguous();
    ScaledTensor y(x_.new_empty(x_.sizes(), is_fp8 ? at::kFloat8_e4m3fn : x_.scalar_type()),
                   is_fp8 ? parameters.fp8_scale : at::Tensor());
    gpu::GroupNorm(input_, table_, FloatsOf(scratch_),
                   {.epsilon = static_cast<float>(parameters.epsilon),
                    .silu = fusion.silu,
                    .weight = DataOf(weight),
                    .bias = DataOf(bias),
                    .y = y.values.data_ptr(),
                    .fp8_scale = FloatsOf(y.scales)},
                   gpu::CurrentStream());
    return y;
  }

 private:
  c10::DeviceGuard on_device_;
  at::Tensor x_;
  at::Tensor shift_;
  at::Tensor scratch_;
  gpu::GroupInput input_;
  gpu::MomentTable table_ = {};
};

}  // namespace

ScaledTensor FusedOps::LayerNorm(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, double epsilon,
                                 Precision precision) const {
  if (!Uses(Form::kRowNorm) || !AreAlike(x, {weight, bias}) || !HasShape(weight, x.size(-1)) ||
      !HasShape(bias, x.size(-1))) {
    return AtenOps::LayerNorm(x, weight, bias, epsilon, precision);
  }
  return LaunchRowNorm(x, weight, bias, {.epsilon = static_cast<float>(epsilon), .centred = true},
                       precision);
}

ScaledTensor FusedOps::ModulatedNorm(const at::Tensor& x, const Modulation& modulation,
                                     Precision precision) const {
  const auto& [epsilon, centred, weight, scale, shift] = modulation;
  if (!Uses(Form::kRowNorm) || weight.defined() || !scale.defined() || !shift.defined() ||
      !AreAlike(x, {scale, shift}))
    return AtenOps::ModulatedNorm(x, modulation, precision);
  return LaunchRowNorm(
      x, scale, shift,
      {.epsilon = static_cast<float>(epsilon), .centred = centred, .weight_offset = 1}, precision);
}

void FusedOps::NormaliseQk(const at::Tensor& x, const at::Tensor& weight, double epsilon,
                           const at::Tensor& rope) const {
  const auto strides =
      x.numel() == 0
          ? std::nullopt
          : at::detail::computeStride(x.sizes(), x.strides(), at::DimVector{RowsOf(x), x.size(-1)});
  const auto is_aligned = [](const at::Tensor& each) {
    return reinterpret_cast<uintptr_t>(DataOf(each)) % 16 == 0;
  };
  if (!Uses(Form::kQkNorm) || !AreAlike(x, {weight}) || weight.dim() != 2 ||
      weight.numel() != x.size(-1) || weight.size(1) % 8 != 0 || !weight.is_contiguous() ||
      !strides || (*strides)[0] % 8 != 0 || (*strides)[1] != 1 || !is_aligned(x) ||
      !is_aligned(weight) || !is_aligned(rope) ||
      (rope.defined() && rope.scalar_type() != at::kComplexFloat)) {
    return AtenOps::NormaliseQk(x, weight, epsilon, rope);
  }
  const c10::DeviceGuard on_device(x.device());
  const at::Tensor dense_rope = Dense(rope, WithChannels(x, weight.size(1) / 2));
  gpu::NormaliseQk({.element = ElementOf(x),
                    .rows = RowsOf(x),
                    .sections = weight.size(0),
                    .channels = weight.size(1),
                    .epsilon = static_cast<float>(epsilon),
                    .x = x.data_ptr(),
                    .row_stride = (*strides)[0],
                    .weight = DataOf(weight),
                    .rope = static_cast<const float*>(DataOf(dense_rope))},
                   gpu::CurrentStream());
}

ScaledTensor FusedOps::GroupNorm(const at::Tensor& x, const GroupNormParameters& parameters,
                                 const GroupNormFusion& fusion, const BandMoments& bands) const {
  if (!Uses(Form::kGroupNorm) ||
      !GroupOperands::Fit(x, x.size(-1), fusion.shift, parameters, bands))
    return AtenOps::GroupNorm(x, parameters, fusion, bands);
  return GroupOperands(x, fusion.shift, parameters.groups, bands).Normalise(parameters, fusion);
}

void FusedOps::GroupMoments(const at::Tensor& x, const at::Tensor& shift,
                            const BandMoments& bands) const {
  const int64_t groups = bands.table.size(3);
  if (!Uses(Form::kGroupNorm) || !GroupOperands::Fit(x, x.size(-1), shift, groups, bands))
    return AtenOps::GroupMoments(x, shift, bands);
  GroupOperands(x, shift, groups, bands).WriteMoments();
}

JoinedNorm FusedOps::GroupNormOfJoined(const at::Tensor& x, const at::Tensor& skip,
                                       const GroupNormParameters& parameters,
                                       const GroupNormFusion& fusion) const {
  const int64_t channels = x.size(-1) + skip.size(-1);
  if (!Uses(Form::kGroupNorm) || !GroupOperands::Fit(x, channels, fusion.shift, parameters, {}) ||
      !AreAlike(skip, {x}) || !HasShape(skip, WithChannels(x, skip.size(-1)))) {
    return AtenOps::GroupNormOfJoined(x, skip, parameters, fusion);
  }
  const at::Tensor left = x.contiguous();
  const at::Tensor right = skip.contiguous();
  const at::Tensor joined = x.new_empty(WithChannels(x, channels));
  GroupOperands operands(joined, fusion.shift, parameters.groups, {});
  operands.FillFrom(left, right);
  return {joined, operands.Normalise(parameters, fusion)};
}

}  // namespace tessera::kernels
