#include "server/cluster/generation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/job/batch_key.h"

namespace tessera::server {
namespace {

constexpr size_t kChunkBytes = 1 << 20;  // Well below gRPC's default limit on a message, 4 MiB.
constexpr size_t kBacklogForNews = 256 << 10;
constexpr size_t kBacklogForImages = 8 << 20;

}  // namespace

Generation::Generation(const Call& call, JobSpec spec, absl::Time arrival)
    : OpenRequest(call, std::move(spec), arrival),
      reply_(call.reply),
      slots_(request().count()),
      steps_per_image_(ExpectedSteps(request())) {}

SchedulingInfo Generation::SchedulingInfoFor(const Layout& layout) const {
  // A ControlNet is the first half of a UNet.
  const double passes = spec().branches() * (1 + 0.5 * request().controls_size());
  // The references' tokens go through every block beside the image's.
  const auto cost_at = [&](Extent size) {
    return passes * static_cast<double>(size.pixels() * std::max(1, request().frames()) +
                                        ReferencePixels(spec()));
  };
  const int steps = ExpectedSteps(request());
  const double last_cost = cost_at(FinalSizeOf(request()));
  const double hires_share = static_cast<double>(request().hires_steps()) / steps;
  return {.keys = [key = BatchKey(spec(), layout)](int step) { return key.At(step); },
          .count = request().count(),
          .steps = steps,
          .step_cost = std::lerp(cost_at(SizeOf(request())), last_cost, hires_share),
          .priority = priority(),
          .held = last_cost};
}

LogFields Generation::Describe(bool with_prompts) const {
  LogFields fields = {{"size", absl::StrCat(request().width(), "x", request().height())},
                      {"steps", absl::StrCat(request().steps())},
                      {"count", absl::StrCat(request().count())}};
  if (request().frames() > 0) fields.emplace_back("frames", absl::StrCat(request().frames()));
  if (HasHires(request()))
    fields.emplace_back("hires_size",
                        absl::StrCat(request().hires_width(), "x", request().hires_height()));
  if (!request().references().empty())
    fields.emplace_back("references", absl::StrCat(request().references_size()));
  if (!with_prompts) return fields;
  fields.emplace_back("seed", absl::StrCat(request().seed()));
  fields.emplace_back("prompt", request().prompt());
  if (request().has_negative_prompt())
    fields.emplace_back("negative_prompt", request().negative_prompt());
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
  return {};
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
  progress.set_total_steps(steps_per_image_ * request().count());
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
  if (image.frame() + 1 >= request().frames()) {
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
  image.set_seed(request().seed() + index);
  const Extent size = ResultSizeOf(spec());
  image.set_width(static_cast<int32_t>(size.width));
  image.set_height(static_cast<int32_t>(size.height));
  image.set_mime_type("image/" + request().format());
  image.set_frame(slot.sent_frames++);
  image.set_frame_count(request().frames());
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
    *summary.mutable_settings() = SettingsOf(spec());
    summary.set_request_id(id());
    summary.set_model(spec().model_name());
    reply_->Send(std::move(response));
  }
  reply_->Finish(status);
}

}  // namespace tessera::server
