#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/cluster/open_request.h"

namespace tessera::server {

using CompletionCall = CallFor<v1::CompleteResponse>;

// A request for one text, which is one job.
class Completion final : public OpenRequest {
 public:
  Completion(const CompletionCall& call, JobSpec spec, absl::Time arrival);

  int jobs() const override { return 1; }
  bool has_started() const override { return !sent_tokens_.empty(); }
  SchedulingInfo SchedulingInfoFor(const Layout& layout) const override;
  LogFields Describe(bool with_prompts) const override;

  worker::v1::Admission Admit(int index, absl::Duration waited) override;
  void RecordStep(int index, const worker::v1::JobProgress& progress,
                  const worker::v1::PlanDone& plan) override;
  bool RecordPiece(const worker::v1::Piece& piece) override;
  std::optional<v1::Timings> TryDeliver(int index) override;
  bool all_delivered() const override { return summary_.ending() != v1::ENDING_UNSPECIFIED; }
  void Finish(const absl::Status& status, absl::Time now) override;

 private:
  const v1::CompleteRequest& request() const { return spec().complete(); }

  std::shared_ptr<Outbox<v1::CompleteResponse>> reply_;
  std::vector<int32_t> sent_tokens_;
  v1::CompletionSummary summary_;
  v1::Timings timings_;
  int reported_steps_ = 0;  // The most ever.
};

}  // namespace tessera::server
