#include "common/topology/planner/shape_json.h"

#include <nlohmann/json.hpp>

#include "common/base/child_process.h"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  // NOLINTBEGIN(readability-identifier-naming): the library's names.
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
  // NOLINTEND(readability-identifier-naming)
};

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
NLOHMANN_JSON_SERIALIZE_ENUM(Tokens, {{Tokens::kImage, "image"},
                                      {Tokens::kText, "text"},
                                      {Tokens::kTextAndImage, "text_and_image"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerShape, kind, role, in, out, units, bias, per_pixel, kernel,
                                   stride, top_padding, in_attention, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extent, height, width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorShape, sizes, is_fp32)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueShape, channels, level, time_level, tokens)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SegmentShape, name, inputs, outputs, layers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SegmentRange, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ResidualSite, segment, input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NetworkShape, input, made, segments, conditioning,
                                   embedder_parameters, patch_size, token_multiple, blocks,
                                   residual_sites, residuals)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precision, dtype, quantize)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mesh, replica, cfg, pipeline, patch, sequence, tensor,
                                   model_chooses_axis)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, mesh, patch_mode, split_scheme, warmup_steps,
                                   comm_checkpoint, partition, micro_batches, wire, shard_weights,
                                   tensor_scope, elastic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TeamShape, cfg, bands)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepTime, shape, fixed_seconds, seconds_per_cost)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelShape, denoiser, decoder, text_parameters,
                                   offloadable_parameters, control_parameters, encoder_parameters,
                                   size_multiple, default_size, default_frames, default_steps,
                                   branches, gpu_memory_bytes)

namespace planner {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Backend, is_cpu, is_fused, unfolds, value_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageShape, denoiser, range, decoder, encoder, controls,
                                   hint_embedders, backend, vae_backend, workspace_bytes,
                                   room_bytes, refiner, refiner_range)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hardware, devices, memory_bytes, link_bytes_per_second,
                                   link_latency_seconds, flops_per_second, seconds_per_layer,
                                   host_bytes_per_second, seconds_per_value,
                                   memory_bytes_per_second)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, image, steps, precision, frames, text_encoders,
                                   max_batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepCost, bytes, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TeamForecast, step, decode_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Forecast, layout, weight_bytes, peak_bytes, warmup_step, step,
                                   seconds, text_on_host, decode_seconds, plan_seconds,
                                   images_per_second, teams)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Query, size, steps, frames, precision, model_chooses_dtype,
                                   text_encoders, hardware, gpus, max_memory_bytes, max_batch,
                                   layout, search, may_be_elastic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, workload, hardware, forecasts, job_cost, elastic_mesh)

namespace {

// What a worker prints from `opening` on, which is after any warnings.
template <typename Reply>
absl::StatusOr<Reply> ReplyOf(const std::vector<std::string>& command, const char* opening) {
  const absl::StatusOr<std::string> json = OutputOf(command);
  if (!json.ok()) return absl::InvalidArgumentError(json.status().message());
  const size_t begin = json->find(opening);
  if (begin == std::string::npos) return absl::InternalError(*json);
  return nlohmann::json::parse(json->substr(begin)).get<Reply>();
}

}  // namespace

Query QueryOf(const std::string& json) { return nlohmann::json::parse(json).get<Query>(); }

std::string ToJson(const Answer& answer) { return nlohmann::json(answer).dump(); }

std::string ToJson(const StageShape& stage) { return nlohmann::json(stage).dump(); }

StageShape StageShapeOf(const std::string& json) {
  return nlohmann::json::parse(json).get<StageShape>();
}

std::string ToJson(const ModelShape& structure) { return nlohmann::json(structure).dump(1); }

absl::StatusOr<Answer> AskWorker(const std::filesystem::path& worker_program,
                                 const ModelFiles& files, const Query& query) {
  // --partition need not be UTF-8.
  const std::string question =
      nlohmann::json(query).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  std::vector<std::string> command = files.AsFlags();
  command.insert(command.begin(), {worker_program, "--plan", question});
  return ReplyOf<Answer>(command, "{\"");
}

absl::StatusOr<ModelShape> AskShape(const std::filesystem::path& worker_program,
                                    const ModelFiles& files) {
  std::vector<std::string> command = files.AsFlags();
  command.insert(command.begin(), {worker_program, "--describe"});
  return ReplyOf<ModelShape>(command, "{\n");
}

}  // namespace planner
}  // namespace tessera
