#include "tessera/client.h"

#include <utility>

#include <absl/random/random.h>
#include <absl/strings/str_cat.h>

#include "client/connection.h"
#include "client/readers.h"
#include "common/base/text.h"
#include "common/net/grpc_status.h"

namespace tessera {
namespace {

using Stub = v1::Inference::Stub;

absl::Status CheckUtf8(const char* field, const std::string& text) {
  if (AsUtf8(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(field, " is not valid UTF-8"));
}

// Makes the streaming call `method` and gives its messages to `reader`, whose error cancels it.
template <typename Method, typename Request, typename Reader>
absl::StatusOr<typename Reader::Summary> ReadStream(const ClientConnection& connection,
                                                    Method method, Request& request, Reader reader,
                                                    const Client::OnRetry& on_retry) {
  // Chosen here, so that every try makes the same.
  if (!request.has_seed()) request.set_seed(absl::Uniform<uint32_t>(absl::BitGen()));
  absl::Status own;
  absl::StatusOr<typename Reader::Summary> summary =
      absl::DataLossError("the server ended its reply without a summary");
  const auto attempt = [&](grpc::ClientContext& context, ClientConnection::Reply& reply) {
    const auto stream = (connection.stub().*method)(&context, request);
    reader.StartTry();
    for (typename Reader::Response response; stream->Read(&response); reply.heard = true) {
      if (!own.ok()) continue;  // Cancelled: gRPC wants the stream read to its end.
      own = reader.Take(response);
      if (!own.ok()) context.TryCancel();
      if (response.has_summary()) summary = response.summary();
    }
    reply.unnamed = summary.ok() && summary->model().empty();
    const grpc::Status status = stream->Finish();
    return own.ok() ? status : grpc::Status::CANCELLED;
  };
  const absl::Status status = connection.Call(request.model(), attempt, on_retry);
  own.Update(status);
  return own.ok() ? summary : own;
}

template <typename Request, typename Info>
absl::StatusOr<Info> ReadInfo(const ClientConnection& connection,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Info*),
                              const Request& request, const Client::OnRetry& on_retry,
                              const std::string& model = "") {
  Info info;
  const absl::Status status = connection.Call(
      model,
      [&](auto& context, auto&) { return (connection.stub().*method)(&context, request, &info); },
      on_retry);
  if (!status.ok()) return status;
  return info;
}

}  // namespace

Client::Client(Options options)
    : connection_(std::make_shared<ClientConnection>(std::move(options))) {}

absl::StatusOr<v1::Summary> Client::Generate(v1::GenerateRequest request,
                                             const Callbacks& callbacks) const {
  absl::Status texts = CheckUtf8("prompt", request.prompt());
  texts.Update(CheckUtf8("model", request.model()));
  texts.Update(CheckUtf8("negative_prompt", request.negative_prompt()));
  texts.Update(CheckUtf8("scheduler", request.scheduler()));
  texts.Update(CheckUtf8("format", request.format()));
  texts.Update(CheckUtf8("prompt_syntax", request.prompt_syntax()));
  texts.Update(CheckUtf8("hires_upscaler", request.hires_upscaler()));
  texts.Update(CheckUtf8("masked_content", request.masked_content()));
  texts.Update(CheckUtf8("resize", request.resize()));
  for (const v1::Lora& lora : request.loras()) texts.Update(CheckUtf8("loras.name", lora.name()));
  for (const v1::Control& control : request.controls()) {
    texts.Update(CheckUtf8("controls.name", control.name()));
    texts.Update(CheckUtf8("controls.resize", control.resize()));
  }
  if (!texts.ok()) return texts;
  return ReadStream(*connection_, &Stub::Generate, request, ImageReader(callbacks),
                    callbacks.on_retry);
}

absl::StatusOr<v1::CompletionSummary> Client::Complete(v1::CompleteRequest request,
                                                       const TextCallbacks& callbacks) const {
  absl::Status texts = CheckUtf8("prompt", request.prompt());
  texts.Update(CheckUtf8("model", request.model()));
  for (const std::string& stop : request.stop()) texts.Update(CheckUtf8("stop", stop));
  if (!texts.ok()) return texts;
  return ReadStream(*connection_, &Stub::Complete, request, PieceReader(callbacks),
                    callbacks.on_retry);
}

absl::StatusOr<v1::ModelList> Client::ListModels(const OnRetry& on_retry) const {
  return ReadInfo(*connection_, &Stub::ListModels, v1::ListModelsRequest(), on_retry);
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo(const OnRetry& on_retry) const {
  return GetModelInfoByName("", on_retry);
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfoByName(const std::string& model,
                                                         const OnRetry& on_retry) const {
  if (absl::Status text = CheckUtf8("model", model); !text.ok()) return text;
  v1::GetModelInfoRequest request;
  request.set_model(model);
  return ReadInfo(*connection_, &Stub::GetModelInfo, request, on_retry, model);
}

absl::StatusOr<v1::ClusterInfo> Client::GetClusterInfo(const OnRetry& on_retry) const {
  return ReadInfo(*connection_, &Stub::GetClusterInfo, v1::GetClusterInfoRequest(), on_retry);
}

absl::StatusOr<v1::AdapterList> Client::ListAdapters(const OnRetry& on_retry) const {
  return ReadInfo(*connection_, &Stub::ListAdapters, v1::ListAdaptersRequest(), on_retry);
}

absl::StatusOr<v1::TokenCount> Client::CountTokens(const v1::CountTokensRequest& request,
                                                   const OnRetry& on_retry) const {
  absl::Status texts = CheckUtf8("prompt", request.prompt());
  texts.Update(CheckUtf8("prompt_syntax", request.prompt_syntax()));
  texts.Update(CheckUtf8("model", request.model()));
  if (!texts.ok()) return texts;
  return ReadInfo(*connection_, &Stub::CountTokens, request, on_retry, request.model());
}

std::optional<absl::Duration> Client::OverloadDelay(const absl::Status& status) {
  return RetryDelayOf(status);
}

}  // namespace tessera
