// The group norms on their kernels.
#include <c10/core/DeviceGuard.h>

#include "worker/kernels/fused_ops.h"
#include "worker/kernels/gpu/runtime.h"
#include "worker/kernels/operands.h"

namespace tessera::kernels {
namespace {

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
