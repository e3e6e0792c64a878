#pragma once

#include <memory>
#include <optional>
#include <string>

#include <absl/time/time.h>

#include "common/base/log.h"
#include "common/job/job_spec.h"
#include "common/topology/layout.h"
#include "server/runtime/outbox.h"
#include "server/scheduler/scheduling_info.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

struct ServedModel;

// Who is waiting for a reply.
template <typename Response>
struct CallFor {
  std::string id;  // For the log.
  std::shared_ptr<Outbox<Response>> reply;
  std::shared_ptr<void> held;  // Whatever is to be let go when the request ends.
  std::string key;             // The name of the caller's API key; empty on a server without keys.
  std::shared_ptr<ServedModel> model;  // Null until the request's has been looked up.
};

// One request under way. Turns what the workers report of its jobs, by index, into the client's
// stream. A job may be admitted again after a failure, which the client does not notice.
class OpenRequest {
 public:
  template <typename Response>
  OpenRequest(const CallFor<Response>& call, JobSpec spec, absl::Time arrival)
      : id_(call.id),
        key_(call.key),
        client_(call.reply.get()),
        held_(call.held),
        model_(call.model),
        arrival_(arrival) {
    *spec_message_->mutable_spec() = std::move(spec);
  }
  virtual ~OpenRequest() = default;

  const std::string& id() const { return id_; }
  const std::string& key() const { return key_; }
  // The address of the call's outbox.
  const void* client() const { return client_; }
  absl::Time arrival() const { return arrival_; }
  const std::shared_ptr<ServedModel>& model() const { return model_; }
  const JobSpec& spec() const { return spec_message_->spec(); }
  Priority priority() const {
    return PriorityOf(spec().has_complete() ? spec().complete().priority()
                                            : spec().generate().priority());
  }
  // Only before it is scheduled.
  void set_number(JobId number) { spec_message_->mutable_spec()->set_request(number); }
  void set_text_chunks(int chunks) { spec_message_->mutable_spec()->set_text_chunks(chunks); }
  // The only copy of the spec and its uploads, which every rank's stream shares.
  std::shared_ptr<const worker::v1::CoordinatorMessage> spec_message() const {
    return spec_message_;
  }

  virtual int jobs() const = 0;
  // Whether the client may have had something that came of the model's weights.
  virtual bool has_started() const = 0;
  virtual SchedulingInfo SchedulingInfoFor(const Layout& layout) const = 0;
  // What was asked for, and `with_prompts` all that it takes to ask again.
  virtual LogFields Describe(bool with_prompts) const = 0;

  // Returns the admission with what only this kind of request can add.
  virtual worker::v1::Admission Admit(int index, absl::Duration waited) = 0;
  virtual void RecordStep(int index, const worker::v1::JobProgress& progress,
                          const worker::v1::PlanDone& plan) = 0;
  // These pass on at once what need not wait for TryDeliver. The second returns whether it was
  // news.
  virtual void RecordImage(int /*index*/, worker::v1::EncodedImage&& /*image*/) {}
  virtual bool RecordPiece(const worker::v1::Piece& /*piece*/) { return false; }

  // These send nothing that is no news, and nothing to a client that has fallen behind.
  virtual void SendQueuePosition(int /*position*/) {}
  virtual void SendProgress(double /*step_seconds*/) {}

  // Whether so much of the reply is unread that no more jobs should be started for it.
  virtual bool is_backed_up() const { return false; }

  // Ends a job if its result has come and every rank has reported its last step, so that metrics
  // are current when the reply ends. Returns its timings if so.
  virtual std::optional<v1::Timings> TryDeliver(int index) = 0;
  virtual bool all_delivered() const = 0;

  // Ends the stream, with the summary if `status` is OK.
  virtual void Finish(const absl::Status& status, absl::Time now) = 0;

 private:
  std::string id_;
  std::string key_;
  const void* client_;
  std::shared_ptr<void> held_;
  std::shared_ptr<ServedModel> model_;
  absl::Time arrival_;
  std::shared_ptr<worker::v1::CoordinatorMessage> spec_message_ =
      std::make_shared<worker::v1::CoordinatorMessage>();
};

}  // namespace tessera::server
