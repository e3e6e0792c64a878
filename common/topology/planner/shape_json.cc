#include "common/topology/planner/shape_json.h"

#include <nlohmann/json.hpp>

#include "common/base/child_process.h"

namespace tessera {

NLOHMANN_JSON_SERIALIZE_ENUM(Role, {{Role::kPlain, "plain"},
                                    {Role::kInput, "input"},
                                    {Role::kExpanding, "expanding"},
                                    {Role::kInner, "inner"},
                                    {Role::kContracting, "contracting"}})
NLOHMANN_JSON_SERIALIZE_ENUM(LayerShape::Kind,
                             {{LayerShape::Kind::kLinear, "linear"},
                              {LayerShape::Kind::kConv, "conv"},
                              {LayerShape::Kind::kGroupNorm, "group_norm"},
                              {LayerShape::Kind::kLayerNorm, "layer_norm"},
                              {LayerShape::Kind::kRmsNorm, "rms_norm"},
                              {LayerShape::Kind::kTable, "table"},
                              {LayerShape::Kind::kSelfAttention, "self_attention"},
                              {LayerShape::Kind::kCrossAttention, "cross_attention"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerShape, kind, role, in, out, units, bias, per_pixel, kernel,
                                   stride, top_padding, in_attention)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extent, height, width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueShape, channels, level, time_level)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SegmentShape, name, output, skip, layers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SegmentRange, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inlet, segment, is_skip)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NetworkShape, input, segments, context_tokens, context_channels,
                                   vector_size, time_embedder_parameters, inlets, taps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelShape, denoiser, decoder, text_parameters,
                                   control_parameters, encoder_parameters, size_multiple,
                                   default_size, default_frames, default_steps, gpu_memory_bytes)

namespace planner {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Backend, is_cpu, is_fused, unfolds, value_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageShape, denoiser, range, decoder, encoder, controls,
                                   hint_embedders, backend, vae_backend, workspace_bytes,
                                   room_bytes)

std::string ToJson(const StageShape& stage) { return nlohmann::json(stage).dump(); }

StageShape StageShapeOf(const std::string& json) {
  return nlohmann::json::parse(json).get<StageShape>();
}

std::string ToJson(const ModelShape& structure) { return nlohmann::json(structure).dump(1); }

absl::StatusOr<ModelShape> DescribeModel(const std::filesystem::path& worker_program,
                                         const ModelFiles& files) {
  std::vector<std::string> command = files.AsFlags();
  command.insert(command.begin(), {worker_program, "--describe"});
  const absl::StatusOr<std::string> json = OutputOf(command);
  if (!json.ok()) return absl::InvalidArgumentError(json.status().message());
  return nlohmann::json::parse(*json).get<ModelShape>();
}

}  // namespace planner
}  // namespace tessera
