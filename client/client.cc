#include "client/client.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <grpcpp/grpcpp.h>

#include "common/net/grpc_status.h"
#include "common/text.h"

namespace tessera {
namespace {

absl::Status CheckUtf8(const char* field, const std::string& text) {
  if (AsUtf8(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(field, " is not valid UTF-8"));
}

// Turns the messages of a request's tries into callbacks, as if there had been one.
class ReplyReader {
 public:
  explicit ReplyReader(const Client::Callbacks& callbacks) : callbacks_(callbacks) {}

  absl::Status Take(const v1::GenerateResponse& response) {
    if (response.has_progress()) {
      if (response.progress().completed_steps() < completed_steps_) return absl::OkStatus();
      completed_steps_ = response.progress().completed_steps();
      if (callbacks_.on_progress) callbacks_.on_progress(response.progress());
    } else if (response.has_preview()) {
      if (callbacks_.on_preview && !delivered_.contains(response.preview().index())) {
        callbacks_.on_preview(response.preview());
      }
    } else if (response.has_image()) {
      image_ = response.image();
      file_.clear();
    } else if (response.has_chunk()) {
      file_ += response.chunk().data();
      if (file_.size() == image_.byte_count() && delivered_.insert(image_.index()).second &&
          callbacks_.on_image) {
        return callbacks_.on_image(image_, file_);
      }
    } else if (response.has_summary()) {
      summary_ = response.summary();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Summary> summary() const {
    if (!summary_) return absl::DataLossError("the server ended its reply without a summary");
    return *summary_;
  }

 private:
  const Client::Callbacks& callbacks_;
  int completed_steps_ = 0;
  std::set<int> delivered_;
  v1::Image image_;
  std::string file_;
  std::optional<v1::Summary> summary_;
};

}  // namespace

Client::Client(Options options)
    : options_(std::move(options)),
      stub_(v1::Inference::NewStub(OpenChannel(options_.address, {options_.tls}))) {}

absl::StatusOr<v1::Summary> Client::Generate(v1::GenerateRequest request,
                                             const Callbacks& callbacks) const {
  absl::Status own = CheckUtf8("prompt", request.prompt());
  own.Update(CheckUtf8("negative_prompt", request.negative_prompt()));
  own.Update(CheckUtf8("scheduler", request.scheduler()));
  own.Update(CheckUtf8("format", request.format()));
  for (const v1::Lora& lora : request.loras()) own.Update(CheckUtf8("loras.name", lora.name()));
  for (const v1::Control& control : request.controls()) {
    own.Update(CheckUtf8("controls.name", control.name()));
  }
  if (!own.ok()) return own;
  // Chosen here, so that every try makes the same pictures.
  if (!request.has_seed()) request.set_seed(absl::Uniform<uint32_t>(absl::BitGen()));

  ReplyReader reader(callbacks);
  const auto attempt = [&](grpc::ClientContext& context, bool& heard) {
    const auto stream = stub_->Generate(&context, request);
    for (v1::GenerateResponse response; stream->Read(&response); heard = true) {
      if (!own.ok()) continue;  // Cancelled: gRPC wants the stream read to its end.
      own = reader.Take(response);
      if (!own.ok()) context.TryCancel();
    }
    const grpc::Status status = stream->Finish();
    return own.ok() ? status : grpc::Status::CANCELLED;
  };
  const absl::Status status = Call(attempt, callbacks.on_retry);
  own.Update(status);
  return own.ok() ? reader.summary() : own;
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() const {
  v1::ModelInfo info;
  const absl::Status status =
      Call([&](auto& context, bool&) { return stub_->GetModelInfo(&context, {}, &info); });
  if (!status.ok()) return status;
  return info;
}

absl::StatusOr<v1::ClusterInfo> Client::GetClusterInfo() const {
  v1::ClusterInfo info;
  const absl::Status status =
      Call([&](auto& context, bool&) { return stub_->GetClusterInfo(&context, {}, &info); });
  if (!status.ok()) return status;
  return info;
}

absl::Status Client::Call(const Attempt& attempt,
                          const std::function<void(const absl::Status&)>& on_retry) const {
  constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
  constexpr absl::Duration kLongestPause = absl::Seconds(2);
  // gRPC aborts the process over metadata that it cannot send.
  if (!std::ranges::all_of(options_.api_key, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the API key must be ASCII, with no spaces");
  }
  const absl::Time deadline = absl::Now() + options_.timeout;
  absl::Time last_heard = absl::Now();
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    if (!options_.api_key.empty())
      context.AddMetadata("authorization", "Bearer " + options_.api_key);
    bool heard = false;
    absl::Status status = FromGrpc(attempt(context, heard));
    if (!absl::IsUnavailable(status)) return status;
    if (heard) {
      last_heard = absl::Now();
      pause = kFirstPause;
    }
    status = absl::UnavailableError(
        absl::StrCat("no server is serving at ", options_.address, ": ", status.message()));
    if (absl::Now() + pause > std::min(deadline, last_heard + options_.retry_for)) return status;
    if (pause == kFirstPause && on_retry) on_retry(status);
    // Uneven, so that the clients of one server do not all come back at once.
    absl::SleepFor(pause * absl::Uniform(absl::BitGen(), 0.5, 1.0));
  }
}

}  // namespace tessera
