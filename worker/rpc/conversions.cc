#include "worker/rpc/conversions.h"

#include <string>
#include <utility>

#include <absl/time/time.h>

#include "common/base/text.h"

namespace tessera::rpc {
namespace {

tasks::TextSettings TextOf(const wire::TextSettings& text) {
  return {.max_tokens = text.max_tokens(),
          .temperature = text.temperature(),
          .top_k = text.top_k(),
          .top_p = text.top_p(),
          .stop = {text.stop().begin(), text.stop().end()},
          .given_tokens = {text.given_tokens().begin(), text.given_tokens().end()}};
}

tasks::Request RequestOf(const wire::Admission& admission) {
  const v1::Settings& settings = admission.settings();
  const wire::Extras& extras = admission.extras();
  if (admission.has_text())
    return {
        .prompt = admission.prompt(), .seed = admission.seed(), .text = TextOf(admission.text())};
  tasks::Request request = {
      .prompt = admission.prompt(),
      .seed = admission.seed(),
      .settings = {.width = settings.width(),
                   .height = settings.height(),
                   .steps = settings.steps(),
                   .guidance = settings.guidance(),
                   .scheduler = settings.scheduler(),
                   .strength = settings.has_strength() ? settings.strength() : 1,
                   .frames = settings.frames(),
                   .frame_rate = settings.frame_rate()},
      .preview_interval = admission.preview_interval(),
      .image = extras.image(),
      .mask = extras.mask(),
      .guidance_rescale = extras.guidance_rescale(),
      .clip_skip = extras.clip_skip(),
      .cache_interval = extras.cache_interval(),
      .format = media::kFormats.at(extras.format()),
      .quality = extras.quality()};
  if (extras.has_metadata_model()) request.metadata_model = extras.metadata_model();
  if (admission.has_negative_prompt()) request.negative_prompt = admission.negative_prompt();
  for (const v1::Lora& lora : extras.loras()) request.loras.push_back({lora.name(), lora.scale()});
  for (const v1::Control& control : extras.controls())
    request.controls.push_back({control.name(), control.image(), control.scale()});
  return request;
}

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
                .random_weights = files.random_weights()},
      .device = kDeviceKinds.at(setup.device()),
      .device_index = setup.device_index(),
      .dtype = kDtypes.at(setup.dtype()),
      .quantize = kQuantizations.at(setup.quantize()),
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
                 .tensor_scope = kTensorScopes.at(layout.tensor_scope())},
      .rendezvous = {.transfer_timeout = absl::ToChronoMilliseconds(
                         absl::Seconds(setup.transfer_timeout_seconds()))},
      .max_memory_bytes = setup.max_memory_bytes(),
      .warmup_sizes = warmup_sizes,
      .trace = setup.trace()};
}

tasks::LoraHold FromWire(const wire::LoraHold& hold) {
  tasks::LoraHold out = {.request = hold.request()};
  for (const wire::LoraVersion& version : hold.versions())
    out.versions.push_back({version.name(), version.digest()});
  return out;
}

engine::Plan FromWire(const wire::Plan& plan) {
  engine::Plan out = {.sequence = plan.sequence(),
                      .removals = {plan.removals().begin(), plan.removals().end()}};
  for (const wire::Admission& admission : plan.admissions()) {
    out.admissions.push_back(
        {admission.job(), RequestOf(admission), FromWire(admission.lora_hold())});
  }
  for (const wire::MicroBatch& batch : plan.micro_batches()) {
    out.micro_batches.emplace_back(batch.jobs().begin(), batch.jobs().end());
  }
  return out;
}

wire::WorkerMessage ToWire(const tasks::ModelDescription& model, const engine::Usage& usage) {
  wire::WorkerMessage message;
  Fill(usage, *message.mutable_ready()->mutable_usage());
  v1::ModelInfo& info = *message.mutable_ready()->mutable_model();
  info.set_task(static_cast<v1::Task>(model.product));
  info.set_band_multiple(model.band_multiple);
  info.set_pipeline(model.pipeline);
  info.set_denoiser_parameters(model.denoiser_parameters);
  info.mutable_schedulers()->Add(model.schedulers.begin(), model.schedulers.end());
  info.mutable_controlnets()->Add(model.controlnets.begin(), model.controlnets.end());
  info.set_reads_text(model.reads_text);
  info.set_needs_mask(model.needs_mask);
  if (model.default_strength) info.set_default_strength(*model.default_strength);
  if (model.default_inpaint_strength)
    info.set_default_inpaint_strength(*model.default_inpaint_strength);
  v1::Settings& defaults = *info.mutable_defaults();
  defaults.set_width(model.defaults.width);
  defaults.set_height(model.defaults.height);
  defaults.set_steps(model.defaults.steps);
  defaults.set_guidance(model.defaults.guidance);
  defaults.set_scheduler(model.defaults.scheduler);
  defaults.set_frames(model.defaults.frames);
  defaults.set_frame_rate(model.defaults.frame_rate);
  info.mutable_limits()->set_frame_multiple(model.frame_multiple);
  info.mutable_limits()->set_context_tokens(model.context_tokens);
  info.mutable_limits()->set_size_multiple(model.size_multiple);
  info.mutable_limits()->set_max_steps(model.max_steps);
  info.mutable_limits()->set_max_clip_skip(model.max_clip_skip);
  info.mutable_limits()->set_max_cache_interval(model.max_cache_interval);
  return message;
}

wire::WorkerMessage ToWire(const engine::PlanDone& report) {
  wire::WorkerMessage message;
  wire::PlanDone& done = *message.mutable_plan_done();
  done.set_sequence(report.sequence);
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

wire::WorkerMessage ToWire(engine::JobId job, tasks::Piece piece) {
  wire::WorkerMessage message;
  wire::Piece& out = *message.mutable_piece();
  out.set_job(job);
  out.set_number(piece.number);
  out.mutable_piece()->set_token(static_cast<int32_t>(piece.token));
  out.mutable_piece()->set_text(std::move(piece.text));
  out.set_ending(static_cast<v1::Ending>(piece.ending));
  out.set_prompt_tokens(static_cast<int32_t>(piece.prompt_tokens));
  out.set_flops(piece.flops);
  out.set_error(piece.error);
  return message;
}

wire::WorkerMessage ToWire(const absl::Status& failure) {
  wire::WorkerMessage message;
  message.mutable_failure()->set_code(failure.raw_code());
  message.mutable_failure()->set_message(OneLine(std::string(failure.message())));
  return message;
}

}  // namespace tessera::rpc
