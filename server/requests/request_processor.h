#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/net/server/byte_budget.h"
#include "server/cluster/coordinator.h"
#include "server/requests/fair_executor.h"
#include "server/requests/model_finder.h"

namespace tessera::server {

// Takes requests from any frontend to the coordinator, by way of their models and validation. Those
// with images are checked on other threads, and so many bytes of them may be held at once.
class RequestProcessor {
 public:
  RequestProcessor(EventLoop& loop, Coordinator& coordinator,
                   int64_t max_held_bytes = kMaxHeldUploadBytes, bool has_several_keys = false)
      : loop_(loop),
        coordinator_(coordinator),
        held_("the images of open requests", {max_held_bytes, has_several_keys}),
        models_(loop, coordinator) {}

  // On the event loop, once the coordinator has started.
  void ReadModelsAhead() { models_.ReadAhead(); }

  // From any thread. If `admitted` is not OK, it is the reason to refuse the request. What the call
  // holds, such as room for its arriving bytes, is let go once the request is counted here.
  void Submit(Call call, v1::GenerateRequest request, const absl::Status& admitted);
  void Submit(CompletionCall call, v1::CompleteRequest request, const absl::Status& admitted);
  // From any thread: the client has gone. The reply is still finished, sooner or later.
  template <typename Response>
  void Cancel(const std::shared_ptr<Outbox<Response>>& reply) {
    reply->Abandon();
    loop_.Post([this, reply] {
      parsers_.Flush(reply.get());
      decoders_.Flush(reply.get());
      coordinator_.Cancel(reply);
    });
  }

  // From any thread, for the caller with that API key. The reply is called once, on any thread.
  template <typename Message>
  using Reply = std::function<void(const absl::StatusOr<Message>&)>;
  // The empty name is the default. The reply may have to wait for a worker to open the model.
  void GetModelInfo(const std::string& key, const std::string& name, Reply<v1::ModelInfo> reply);
  void ListModels(const std::string& key, Reply<v1::ModelList> reply);
  void ListAdapters(const std::string& key, Reply<v1::AdapterList> reply);
  void CountTokens(const std::string& key, v1::CountTokensRequest request,
                   Reply<v1::TokenCount> reply);

  // For what a frontend must do before it can submit a request: with its body, and with its
  // images. A task is owned by the call's outbox, and must be quick once that is abandoned.
  FairExecutor& parsers() { return parsers_; }
  FairExecutor& decoders() { return decoders_; }

 private:
  // Goes on to Check once the request's model is open.
  template <typename Response, typename Request>
  void FindModelOf(CallFor<Response> call, Request request, const absl::Status& admitted);
  void Check(Call call, v1::GenerateRequest request);
  void Check(const CompletionCall& call, v1::CompleteRequest request);
  void Decode(Call call, JobSpec spec);
  void CountTokensOf(const ModelPtr& model, const std::string& key, JobSpec spec,
                     const Reply<v1::TokenCount>& reply);

  EventLoop& loop_;
  Coordinator& coordinator_;
  const ByteBudget held_;
  ModelFinder models_;
  FairExecutor parsers_;
  FairExecutor decoders_;
};

}  // namespace tessera::server
