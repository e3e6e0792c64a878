#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/net/server/http_errors.h"
#include "common/net/server/http_message.h"
#include "server/frontends/http/model_choice.h"
#include "server/requests/access_control.h"
#include "server/requests/fair_executor.h"
#include "server/requests/request_processor.h"
#include "server/requests/validation.h"

namespace tessera::server {

// How a route words the coordinator's stream.
template <typename Response>
struct Wording {
  // What each message adds to the reply's body, which may be nothing.
  std::function<std::string(const Response&)> render;
  // Events from the first message on, or else one JSON text at the end.
  bool is_stream = true;
  std::function<absl::Status(const absl::Status&)> reword = std::identity();
  // If set, for a route that is no stream: makes the reply, whatever the outcome.
  std::function<WholeReply(const absl::Status&)> conclude;
};

// What a reactor is to gRPC: carries one call's messages to its HTTP client, each once the one
// before has been taken, and cancels the call if the client goes.
template <typename Request, typename Response>
class HttpCall : public std::enable_shared_from_this<HttpCall<Request, Response>> {
 public:
  // Messages are rendered by `writers`.
  HttpCall(std::string id, AccessControl::Pass pass, RequestProcessor& processor,
           FairExecutor& writers)
      : id_(std::move(id)), pass_(std::move(pass)), processor_(processor), writers_(writers) {}

  Request& request() { return request_; }

  // Once the body is there. Has `parse` fill in the request, here and now unless there is an
  // `executor`, and passes its outcome to `submit`, which must lead to Submit. A request that is
  // refused already, or whose client has gone by then, is not parsed.
  void Read(HttpBody body, std::shared_ptr<HttpReply> reply, FairExecutor* executor,
            std::function<absl::Status(HttpBody)> parse,
            std::function<void(const absl::Status&)> submit) {
    reply_ = std::move(reply);
    reply_->OnClose([self = this->shared_from_this()] { self->Cancel(); });
    upload_ = std::move(body.held);
    priority_ = body.priority;
    absl::Status admitted = pass_.status;
    admitted.Update(body.status);
    if (!admitted.ok()) return submit(admitted);
    Continue(
        executor,
        [body = std::move(body), parse = std::move(parse)]() mutable {
          return parse(std::move(body));
        },
        std::move(submit));
  }

  // A further part of the parsing, on the same terms.
  void Continue(FairExecutor* executor, std::function<absl::Status()> parse,
                std::function<void(const absl::Status&)> submit) {
    auto task = [outbox = outbox_, parse = std::move(parse), submit = std::move(submit)] {
      submit(outbox->is_abandoned() ? absl::CancelledError() : parse());
    };
    if (executor == nullptr || outbox_->is_abandoned()) return task();
    executor->Post({pass_.key, priority_, outbox_.get()}, std::move(task));
  }

  // At most once, between Read and Submit. Calls `next` once, on any thread: with the model, or
  // with CANCELLED as soon as the call is. The body stays counted meanwhile, and a late answer
  // keeps nothing of the call.
  void AwaitModel(ModelQuery query, RequestProcessor::Reply<ChosenModel> next) {
    {
      const std::lock_guard lock(mutex_);
      on_model_ = std::move(next);
    }
    if (outbox_->is_abandoned()) return TakeModel(absl::CancelledError());
    ChooseModel(processor_, pass_.key, std::move(query),
                [weak = this->weak_from_this()](const absl::StatusOr<ChosenModel>& model) {
                  if (const auto self = weak.lock()) self->TakeModel(model);
                });
  }

  // Once, from any thread. If `admitted` is not OK, it is the reason to refuse the request.
  void Submit(const absl::Status& admitted, Wording<Response> wording) {
    admitted_ = admitted;
    wording_ = std::move(wording);
    priority_ = PriorityOf(request_.priority());
    until_finished_ = this->shared_from_this();
    processor_.Submit({id_, outbox_, std::move(upload_), pass_.key}, std::move(request_), admitted);
  }

  // From any thread. The call ends as CANCELLED, without the messages that are not yet rendered.
  void Cancel() {
    if (is_finished_) return;
    processor_.Cancel(outbox_);
    TakeModel(absl::CancelledError());
  }

  // For the Outbox.
  void StartWrite(const std::shared_ptr<const Response>& message) {
    writers_.Post({pass_.key, priority_}, [this, outbox = outbox_, message] {
      if (outbox->is_abandoned()) return outbox->OnWriteDone(/*ok=*/false);
      if (!wording_.is_stream) {
        body_ += wording_.render(*message);
        return outbox->OnWriteDone(/*ok=*/true);
      }
      if (!std::exchange(has_begun_, true)) {
        // The second keeps nginx from holding events back.
        reply_->Begin(Named(
            {.headers = {{"Content-Type", "text/event-stream"}, {"X-Accel-Buffering", "no"}}}));
      }
      reply_->Write(wording_.render(*message), [outbox](bool ok) { outbox->OnWriteDone(ok); });
    });
  }

  void Finish(const grpc::Status& status) {
    is_finished_ = true;
    writers_.Post({pass_.key, priority_}, [self = std::move(until_finished_), status] {
      self->Conclude(
          WithLoadFailureStatus(self->admitted_.ok() ? FromGrpc(status) : self->admitted_));
    });
  }

 private:
  void TakeModel(const absl::StatusOr<ChosenModel>& model) {
    std::unique_lock lock(mutex_);
    const RequestProcessor::Reply<ChosenModel> next = std::exchange(on_model_, nullptr);
    lock.unlock();
    if (next) next(model);
  }

  HttpHead Named(HttpHead head) const {
    head.headers["X-Request-Id"] = id_;
    return head;
  }

  void Conclude(const absl::Status& outcome) {
    const std::shared_ptr<HttpReply> reply = std::move(reply_);
    if (wording_.conclude) {
      WholeReply whole = wording_.conclude(outcome);
      return reply->Send(Named(std::move(whole.head)), std::move(whole.body));
    }
    if (outcome.ok())
      return has_begun_ ? reply->End() : reply->Send(Named(JsonHead()), std::move(body_));
    const absl::Status error = wording_.reword(outcome);
    if (!has_begun_) return reply->Send(Named(ErrorHead(error)), ErrorJson(error));
    reply->Write(EventOf(ErrorJson(error)), [reply](bool) { reply->End(); });
  }

  const std::string id_;
  const AccessControl::Pass pass_;
  RequestProcessor& processor_;
  FairExecutor& writers_;
  const std::shared_ptr<Outbox<Response>> outbox_ = std::make_shared<Outbox<Response>>(this);
  std::shared_ptr<void> upload_;
  std::mutex mutex_;
  RequestProcessor::Reply<ChosenModel> on_model_;  // Guarded by mutex_.
  Request request_;
  Priority priority_ = Priority::kNormal;
  absl::Status admitted_;
  Wording<Response> wording_;
  std::shared_ptr<HttpReply> reply_;
  std::shared_ptr<HttpCall> until_finished_;
  std::atomic<bool> is_finished_ = false;
  bool has_begun_ = false;
  std::string body_;
};

}  // namespace tessera::server
