#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/cluster/open_request.h"

namespace tessera::server {

// A request for text that has been checked, with every default filled in.
struct TextOrder {
  std::string prompt;
  uint64_t seed = 0;
  Priority priority = Priority::kNormal;
  worker::v1::TextSettings settings;
  int64_t longest = 1;  // The most tokens that it may reach, with its prompt.
  google::protobuf::RepeatedPtrField<std::string> approximations;
};

using CompletionCall = CallFor<v1::CompleteResponse>;

// A request for one text, which is one job.
class Completion final : public OpenRequest {
 public:
  Completion(const CompletionCall& call, TextOrder order, absl::Time arrival);

  int jobs() const override { return 1; }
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
  std::shared_ptr<Outbox<v1::CompleteResponse>> reply_;
  TextOrder order_;  // Its settings gather the tokens that were sent.
  v1::CompletionSummary summary_;
  v1::Timings timings_;
  int reported_steps_ = 0;  // The most ever.
};

}  // namespace tessera::server
