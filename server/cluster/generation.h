#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/cluster/open_request.h"

namespace tessera::server {

using ReplyOutbox = std::shared_ptr<Outbox<v1::GenerateResponse>>;
using Call = CallFor<v1::GenerateResponse>;

// A request for images or videos, each of which is a job.
class Generation final : public OpenRequest {
 public:
  Generation(const Call& call, JobSpec spec, absl::Time arrival);

  int jobs() const override { return request().count(); }
  bool has_started() const override { return has_started_; }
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
  bool all_delivered() const override { return delivered_ == request().count(); }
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

  const v1::GenerateRequest& request() const { return spec().generate(); }
  bool KeepsUp() const;
  void SendPreview(int index, worker::v1::EncodedImage preview);
  void SendFrame(int index, const std::string& file);

  ReplyOutbox reply_;

  std::vector<Slot> slots_;
  int steps_per_image_;
  bool has_started_ = false;
  int queue_position_ = -1;  // As last sent.
  int delivered_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace tessera::server
