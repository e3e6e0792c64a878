#include "server/cluster/generation.h"

#include <algorithm>
#include <limits>
#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera::server {
namespace {

constexpr size_t kChunkBytes = 1 << 20;  // Well below gRPC's default limit on a message, 4 MiB.
constexpr size_t kBacklogForNews = 256 << 10;
constexpr size_t kBacklogForImages = 8 << 20;

}  // namespace

Generation::Generation(const Call& call, Order order, absl::Time arrival)
    : OpenRequest(call, arrival),
      reply_(call.reply),
      order_(std::move(order)),
      slots_(order_.count),
      steps_per_image_(order_.expected_steps()) {}

SchedulingInfo Generation::SchedulingInfoFor(const Layout& layout) const {
  const v1::Settings& settings = order_.settings;
  std::string shape =
      absl::StrCat(settings.width(), "x", settings.height(), "x", settings.frames());
  for (const v1::Lora& lora : order_.extras.loras())
    absl::StrAppend(&shape, "/lora/", lora.name(), "/", lora.scale());
  for (const v1::Control& control : order_.extras.controls())
    absl::StrAppend(&shape, "/control/", control.name());
  const auto keys = [&layout, shape](int step) {
    return absl::StrCat(layout.ExchangeModeAt(step), " ", shape);
  };
  // A ControlNet is the first half of a UNet.
  const double passes =
      (settings.guidance() > 1 ? 2 : 1) * (1 + 0.5 * order_.extras.controls_size());
  return {
      .keys = keys,
      .count = order_.count,
      .steps = order_.expected_steps(),
      .step_cost = passes * settings.width() * settings.height() * std::max(1, settings.frames()),
      .priority = order_.priority};
}

LogFields Generation::Describe(bool with_prompts) const {
  const v1::Settings& settings = order_.settings;
  LogFields fields = {{"size", absl::StrCat(settings.width(), "x", settings.height())},
                      {"steps", absl::StrCat(settings.steps())},
                      {"count", absl::StrCat(order_.count)}};
  if (settings.frames() > 0) fields.emplace_back("frames", absl::StrCat(settings.frames()));
  if (!with_prompts) return fields;
  fields.emplace_back("seed", absl::StrCat(order_.seed));
  fields.emplace_back("prompt", order_.prompt);
  if (order_.negative_prompt) fields.emplace_back("negative_prompt", *order_.negative_prompt);
  return fields;
}

worker::v1::Admission Generation::Admit(int index, absl::Duration waited) {
  Slot& slot = slots_[index];
  const double queue_seconds = slot.timings.queue_seconds() + absl::ToDoubleSeconds(waited);
  slot = {.completed_steps = slot.completed_steps,
          .previewed_steps = slot.previewed_steps,
          .sent_frames = slot.sent_frames};
  has_started_ = true;
  slot.timings.set_queue_seconds(queue_seconds);

  worker::v1::Admission admission;
  admission.set_prompt(order_.prompt);
  if (order_.negative_prompt) admission.set_negative_prompt(*order_.negative_prompt);
  admission.set_seed(order_.seed + index);
  *admission.mutable_settings() = order_.settings;
  admission.set_preview_interval(order_.preview_interval);
  *admission.mutable_extras() = order_.extras;
  return admission;
}

void Generation::RecordStep(int index, const worker::v1::JobProgress& progress,
                            const worker::v1::PlanDone& plan) {
  Slot& slot = slots_[index];
  steps_per_image_ = progress.total_steps();
  slot.completed_steps = std::max(slot.completed_steps, progress.completed_steps());
  slot.denoised = progress.completed_steps() == progress.total_steps();
  slot.timings.set_denoise_seconds(slot.timings.denoise_seconds() + plan.step_seconds());
  if (progress.completed_steps() == 1) {
    slot.timings.set_text_encode_seconds(plan.text_encode_seconds());
    // They are the same for each image.
    warnings_.assign(progress.warnings().begin(), progress.warnings().end());
  }
}

bool Generation::KeepsUp() const { return reply_->backlog_bytes() < kBacklogForNews; }

bool Generation::is_backed_up() const { return reply_->backlog_bytes() > kBacklogForImages; }

void Generation::SendQueuePosition(int position) {
  if (has_started_ && queue_position_ >= 0) return;
  if (std::exchange(queue_position_, position) != position) SendProgress(/*step_seconds=*/0);
}

void Generation::SendProgress(double step_seconds) {
  if (!KeepsUp()) return;
  v1::GenerateResponse response;
  v1::Progress& progress = *response.mutable_progress();
  for (const Slot& slot : slots_) {
    progress.set_completed_steps(progress.completed_steps() + slot.completed_steps);
  }
  progress.set_total_steps(steps_per_image_ * order_.count);
  progress.set_step_seconds(step_seconds);
  progress.set_queue_position(has_started_ ? 0 : queue_position_);
  reply_->Send(std::move(response));
}

void Generation::SendPreview(int index, worker::v1::EncodedImage preview) {
  Slot& slot = slots_[index];
  if (preview.preview_steps() <= slot.previewed_steps || !preview.error().empty()) return;
  slot.previewed_steps = preview.preview_steps();
  if (!KeepsUp()) return;
  v1::GenerateResponse response;
  v1::Preview& out = *response.mutable_preview();
  out.set_index(index);
  out.set_completed_steps(preview.preview_steps());
  out.set_mime_type("image/png");
  out.set_data(std::move(*preview.mutable_file()));
  reply_->Send(std::move(response));
}

void Generation::RecordImage(int index, worker::v1::EncodedImage&& image) {
  if (image.preview_steps() > 0) return SendPreview(index, std::move(image));
  Slot& slot = slots_[index];
  slot.previewed_steps = std::numeric_limits<int>::max();  // One from another rank may yet come.
  slot.timings.set_decode_seconds(image.decode_seconds());
  slot.timings.set_image_encode_seconds(slot.timings.image_encode_seconds() +
                                        image.image_encode_seconds());
  if (image.frame() + 1 >= order_.settings.frames()) {
    slot.file = std::move(*image.mutable_file());
  } else if (image.frame() == slot.sent_frames) {  // A replay makes the earlier ones again.
    SendFrame(index, image.file());
  }
}

std::optional<v1::Timings> Generation::TryDeliver(int index) {
  Slot& slot = slots_[index];
  if (!slot.denoised || !slot.file) return std::nullopt;
  SendFrame(index, *slot.file);
  slot.file.reset();
  ++delivered_;
  return slot.timings;
}

void Generation::SendFrame(int index, const std::string& file) {
  Slot& slot = slots_[index];
  v1::GenerateResponse announcement;
  v1::Image& image = *announcement.mutable_image();
  image.set_index(index);
  image.set_seed(order_.seed + index);
  image.set_width(order_.settings.width());
  image.set_height(order_.settings.height());
  image.set_mime_type("image/" + order_.extras.format());
  image.set_frame(slot.sent_frames++);
  image.set_frame_count(order_.settings.frames());
  image.set_byte_count(file.size());
  *image.mutable_timings() = slot.timings;
  reply_->Send(std::move(announcement));
  for (size_t offset = 0; offset < file.size(); offset += kChunkBytes) {
    v1::GenerateResponse response;
    response.mutable_chunk()->set_index(index);
    response.mutable_chunk()->set_data(file.substr(offset, kChunkBytes));
    reply_->Send(std::move(response));
  }
}

void Generation::Finish(const absl::Status& status, absl::Time now) {
  if (status.ok()) {
    v1::GenerateResponse response;
    v1::Summary& summary = *response.mutable_summary();
    summary.mutable_warnings()->Add(warnings_.begin(), warnings_.end());
    summary.set_total_seconds(absl::ToDoubleSeconds(now - arrival()));
    *summary.mutable_settings() = order_.settings;
    summary.set_request_id(id());
    reply_->Send(std::move(response));
  }
  reply_->Finish(status);
}

}  // namespace tessera::server
