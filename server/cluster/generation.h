#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/cluster/open_request.h"

namespace tessera::server {

// A request that has been checked, with every default filled in.
struct Order {
  std::string prompt;
  std::optional<std::string> negative_prompt;
  uint64_t seed = 0;
  int count = 1;
  v1::Settings settings;
  Priority priority = Priority::kNormal;
  int preview_interval = 0;
  worker::v1::Extras extras;

  // Of each image. The sampler may take a few more.
  int expected_steps() const {
    const float share = settings.has_strength() ? settings.strength() : 1;
    return std::max(1, static_cast<int>(static_cast<float>(settings.steps()) * share));
  }
};

using ReplyOutbox = std::shared_ptr<Outbox<v1::GenerateResponse>>;
using Call = CallFor<v1::GenerateResponse>;

// A request for images or videos, each of which is a job.
class Generation final : public OpenRequest {
 public:
  Generation(const Call& call, Order order, absl::Time arrival);

  int jobs() const override { return order_.count; }
  SchedulingInfo SchedulingInfoFor(const Layout& layout) const override;
  LogFields Describe(bool with_prompts) const override;

  worker::v1::Admission Admit(int index, absl::Duration waited) override;
  void RecordStep(int index, const worker::v1::JobProgress& progress,
                  const worker::v1::PlanDone& plan) override;
  void RecordImage(int index, worker::v1::EncodedImage&& image) override;
  void SendQueuePosition(int position) override;
  void SendProgress(double step_seconds) override;
  bool is_backed_up() const override;
  std::optional<v1::Timings> TryDeliver(int index) override;
  bool all_delivered() const override { return delivered_ == order_.count; }
  void Finish(const absl::Status& status, absl::Time now) override;

 private:
  struct Slot {
    int completed_steps = 0;  // The most ever reported, so that a replay shows no step back.
    int previewed_steps = 0;
    int sent_frames = 0;
    bool denoised = false;
    std::optional<std::string> file;  // The image, or a video's last frame.
    v1::Timings timings;
  };

  bool KeepsUp() const;
  void SendPreview(int index, worker::v1::EncodedImage preview);
  void SendFrame(int index, const std::string& file);

  ReplyOutbox reply_;
  Order order_;

  std::vector<Slot> slots_;
  int steps_per_image_;
  bool has_started_ = false;
  int queue_position_ = -1;  // As last sent.
  int delivered_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace tessera::server
