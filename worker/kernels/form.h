#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>

namespace tessera::kernels {

// The fused operations, in the units that are checked at start and that can be left out.
enum class Form : uint8_t {
  kGroupNorm,
  kRowNorm,
  kQkNorm,
  kEpilogue,
  kQuantise,
  kLibraryLinear,
  kLibraryConv,
  kHopperLinear,
  kHopperConv,
  kHopperAttention,
  kSampler,
  kCopy,
  kWire,
};

using Forms = std::set<Form>;

// As logs, metrics and flags name them.
inline constexpr auto kFormNames = std::to_array<std::pair<Form, std::string_view>>({
    {Form::kGroupNorm, "group_norm"},
    {Form::kRowNorm, "layer_norm"},
    {Form::kQkNorm, "qk_norm"},
    {Form::kEpilogue, "epilogue"},
    {Form::kQuantise, "quantize"},
    {Form::kLibraryLinear, "cublaslt_linear"},
    {Form::kLibraryConv, "cudnn_conv"},
    {Form::kHopperLinear, "hopper_linear"},
    {Form::kHopperConv, "hopper_conv"},
    {Form::kHopperAttention, "hopper_attention"},
    {Form::kSampler, "sampler"},
    {Form::kCopy, "band_copy"},
    {Form::kWire, "wire_codec"},
});

}  // namespace tessera::kernels
