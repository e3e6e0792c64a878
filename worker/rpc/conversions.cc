#include "worker/rpc/conversions.h"

#include <string>
#include <utility>

#include <absl/time/time.h>

#include "common/base/text.h"
#include "common/topology/planner/shape_json.h"

namespace tessera::rpc {
namespace {

void Fill(const engine::Usage& usage, wire::Usage& out) {
  v1::Memory& memory = *out.mutable_memory();
  memory.set_allocated_bytes(usage.memory.allocated_bytes);
  memory.set_reserved_bytes(usage.memory.reserved_bytes);
  memory.set_peak_bytes(usage.memory.peak_bytes);
  memory.set_weight_bytes(usage.weight_bytes);
  for (const engine::Traffic& traffic : usage.traffic) {
    wire::Traffic& sent = *out.add_traffic();
    sent.set_mode(traffic.mode);
    sent.set_collective(traffic.collective);
    sent.set_layer(traffic.layer);
    sent.set_calls(traffic.calls);
    sent.set_bytes(traffic.bytes);
  }
  out.mutable_resident_models()->Add(usage.resident_models.begin(), usage.resident_models.end());
}

void Fill(const engine::ModelDescription& model, const Coordinates& place, wire::Ready& out) {
  *out.mutable_model() = model.info;
  out.set_dtype(Spell(model.dtype, kDtypes));
  for (const auto& [path, digest] : model.files) {
    wire::LoadedFile& file = *out.add_files();
    file.set_path(OneLine(path));
    file.set_digest(digest);
  }
  if (model.stage_shape && place.cfg + place.band() + place.tensor == 0)
    out.set_stage_shape(planner::ToJson(*model.stage_shape));
  for (const StepTime& time : model.step_times) {
    wire::StepTime& line = *out.add_step_times();
    line.set_cfg(time.shape.cfg);
    line.set_bands(time.shape.bands);
    line.set_fixed_seconds(time.fixed_seconds);
    line.set_seconds_per_cost(time.seconds_per_cost);
  }
  out.set_host_bytes(model.host_bytes);
  out.set_host_room_bytes(model.host_room_bytes);
}

engine::Admission AdmissionOf(const wire::Admission& admission,
                              std::shared_ptr<const JobSpec> spec) {
  return {admission.job(),
          std::move(spec),
          static_cast<int>(admission.job() - admission.request()),
          {admission.given_tokens().begin(), admission.given_tokens().end()},
          FromWire(admission.lora_hold())};
}

}  // namespace

absl::StatusOr<engine::Setup> FromWire(const wire::Setup& setup, int rank) {
  const wire::ModelFiles& files = setup.files();
  const wire::Layout& layout = setup.layout();
  const absl::StatusOr<Mesh> mesh = Mesh::Parse(layout.mesh());
  if (!mesh.ok()) return mesh.status();
  std::vector<Extent> warmup_sizes;
  for (const wire::Size& size : setup.warmup_sizes())
    warmup_sizes.push_back({size.height(), size.width()});
  return engine::Setup{
      .rank = rank,
      .files = {.model = files.model(),
                .model_config = files.model_config(),
                .vae = files.vae(),
                .controlnets = {files.controlnets().begin(), files.controlnets().end()},
                .lora_dir = files.lora_dir(),
                .random_weights = files.random_weights(),
                .refiner = files.refiner(),
                .ip_adapter = files.ip_adapter(),
                .image_encoder = files.image_encoder(),
                .name = files.name(),
                .other_models = {files.other_models().begin(), files.other_models().end()},
                .model_dir = files.model_dir()},
      .device = kDeviceKinds.at(setup.device()),
      .device_index = setup.device_index(),
      .dtype = kDtypes.at(setup.dtype()),
      .model_chooses_dtype = setup.model_chooses_dtype(),
      .quantize = kQuantizations.at(setup.quantize()),
      .text_encoders = kTextEncoders.at(setup.text_encoders()),
      .prompt_cache_bytes = setup.prompt_cache_bytes(),
      .kernels = kKernels.at(setup.kernels()),
      .left_out = {setup.left_out().begin(), setup.left_out().end()},
      .cuda_graphs = setup.cuda_graphs(),
      .threads = setup.threads(),
      .layout = {.mesh = *mesh,
                 .patch_mode = kPatchModes.at(layout.patch_mode()),
                 .split_scheme = kSplitSchemes.at(layout.split_scheme()),
                 .warmup_steps = layout.warmup_steps(),
                 .comm_checkpoint = layout.comm_checkpoint(),
                 .partition = layout.partition(),
                 .micro_batches = layout.micro_batches(),
                 .wire = kWires.at(layout.wire()),
                 .shard_weights = layout.shard_weights(),
                 .tensor_scope = kTensorScopes.at(layout.tensor_scope()),
                 .elastic = layout.elastic()},
      .rendezvous = {.transfer_timeout = absl::ToChronoMilliseconds(
                         absl::Seconds(setup.transfer_timeout_seconds()))},
      .max_memory_bytes = setup.max_memory_bytes(),
      .weight_memory_bytes = setup.weight_memory_bytes(),
      .warmup_sizes = warmup_sizes,
      .trace = setup.trace()};
}

tasks::LoraHold FromWire(const wire::LoraHold& hold) {
  tasks::LoraHold out = {.request = hold.request()};
  for (const wire::LoraVersion& version : hold.versions())
    out.versions.push_back({version.name(), version.digest()});
  return out;
}

engine::Plan FromWire(const wire::Plan& plan, const Specs& specs) {
  engine::Plan out = {.sequence = plan.sequence(),
                      .removals = {plan.removals().begin(), plan.removals().end()},
                      .team = plan.team(),
                      .model = plan.model()};
  for (const wire::Move& move : plan.moves()) {
    const auto spec = specs.find(move.admission().request());
    out.moves.push_back(
        {AdmissionOf(move.admission(), spec != specs.end() ? spec->second : nullptr),
         move.from_team()});
  }
  for (const wire::Admission& admission : plan.admissions())
    out.admissions.push_back(AdmissionOf(admission, specs.at(admission.request())));
  for (const wire::MicroBatch& batch : plan.micro_batches()) {
    out.micro_batches.emplace_back(batch.jobs().begin(), batch.jobs().end());
  }
  return out;
}

wire::WorkerMessage ToWire(const engine::ModelDescription& model, const Coordinates& place,
                           const engine::Usage& usage) {
  wire::WorkerMessage message;
  Fill(model, place, *message.mutable_ready());
  Fill(usage, *message.mutable_ready()->mutable_usage());
  return message;
}

wire::WorkerMessage ToWire(const wire::ModelOrder& order,
                           const absl::StatusOr<engine::ModelDescription>& model,
                           const Coordinates& place, const engine::Usage& usage) {
  wire::WorkerMessage message;
  wire::ModelReport& report = *message.mutable_model_report();
  *report.mutable_order() = order;
  if (!model.ok()) {
    report.set_error(OneLine(std::string(model.status().message())));
    return message;
  }
  Fill(*model, place, *report.mutable_ready());
  if (order.kind() == wire::ModelOrder::READ) Fill(usage, *report.mutable_ready()->mutable_usage());
  return message;
}

wire::WorkerMessage ToWire(const engine::PlanDone& report) {
  wire::WorkerMessage message;
  wire::PlanDone& done = *message.mutable_plan_done();
  done.set_sequence(report.sequence);
  done.set_swap_seconds(report.swap_seconds);
  done.set_step_seconds(report.step_seconds);
  done.set_text_encode_seconds(report.text_encode_seconds);
  for (const engine::JobProgress& progress : report.progress) {
    wire::JobProgress& out = *done.add_progress();
    out.set_job(progress.job);
    out.set_completed_steps(progress.completed_steps);
    out.set_total_steps(progress.total_steps);
    out.mutable_warnings()->Add(progress.warnings.begin(), progress.warnings.end());
  }
  done.mutable_batch_sizes()->Add(report.batch_sizes.begin(), report.batch_sizes.end());
  for (const auto& [job, reason] : report.refusals)
    (*done.mutable_refusals())[job] = OneLine(reason);
  done.mutable_aborted()->Add(report.aborted.begin(), report.aborted.end());
  for (const tasks::LoraHold& hold : report.lora_holds) {
    wire::LoraHold& out = *done.add_lora_holds();
    out.set_request(hold.request);
    for (const auto& [name, digest] : hold.versions) {
      wire::LoraVersion& version = *out.add_versions();
      version.set_name(name);
      version.set_digest(digest);
    }
  }
  Fill(report.usage, *done.mutable_usage());
  done.set_busy_seconds(report.busy_seconds);
  done.set_memory_share(report.memory_share);
  done.set_held_memory_share(report.held_memory_share);
  for (const engine::Span& span : report.spans) {
    wire::Span& out = *done.add_spans();
    out.set_name(span.name);
    out.set_start_seconds(span.start_seconds);
    out.set_seconds(span.seconds);
  }
  return message;
}

wire::WorkerMessage ToWire(engine::EncodedImage image) {
  wire::WorkerMessage message;
  wire::EncodedImage& out = *message.mutable_image();
  out.set_job(image.job);
  out.set_file(std::move(image.file));
  out.set_error(image.error);
  out.set_preview_steps(image.preview_steps);
  out.set_frame(image.frame);
  out.set_decode_seconds(image.decode_seconds);
  out.set_image_encode_seconds(image.image_encode_seconds);
  return message;
}

wire::WorkerMessage ToWire(const wire::Piece& piece) {
  wire::WorkerMessage message;
  *message.mutable_piece() = piece;
  return message;
}

wire::WorkerMessage ToWire(const absl::Status& failure) {
  wire::WorkerMessage message;
  message.mutable_failure()->set_code(failure.raw_code());
  message.mutable_failure()->set_message(OneLine(std::string(failure.message())));
  return message;
}

}  // namespace tessera::rpc
