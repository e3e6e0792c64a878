#include "client/client.h"

#include <optional>

#include <absl/strings/str_cat.h>
#include <grpcpp/grpcpp.h>

#include "common/grpc_status.h"
#include "common/text.h"

namespace tessera {
namespace {

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  // gRPC would send even these through $http_proxy, which cannot reach them.
  for (const char* loopback : {"127.", "localhost:", "[::1]:", "0.0.0.0:"}) {
    if (address.starts_with(loopback)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

absl::Status CheckUtf8(const char* field, const std::string& text) {
  if (AsUtf8(text) == text) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(field, " is not valid UTF-8"));
}

}  // namespace

Client::Client(const std::string& address)
    : address_(address), stub_(v1::Inference::NewStub(OpenChannel(address))) {}

absl::StatusOr<v1::Summary> Client::Generate(const v1::GenerateRequest& request,
                                             const Callbacks& callbacks) const {
  absl::Status status = CheckUtf8("prompt", request.prompt());
  status.Update(CheckUtf8("negative_prompt", request.negative_prompt()));
  status.Update(CheckUtf8("scheduler", request.scheduler()));
  if (!status.ok()) return status;

  grpc::ClientContext context;
  const auto stream = stub_->Generate(&context, request);
  std::optional<v1::Summary> summary;
  v1::Image image;
  std::string file;
  for (v1::GenerateResponse response; stream->Read(&response);) {
    if (!status.ok()) continue;  // Cancelled: gRPC wants the stream read to its end.
    if (response.has_progress() && callbacks.on_progress) {
      callbacks.on_progress(response.progress());
    } else if (response.has_image()) {
      image = response.image();
      file.clear();
    } else if (response.has_chunk()) {
      file += response.chunk().data();
      if (file.size() == image.byte_count() && callbacks.on_image) {
        status = callbacks.on_image(image, file);
        if (!status.ok()) context.TryCancel();
      }
    } else if (response.has_summary()) {
      summary = response.summary();
    }
  }
  status.Update(Explain(stream->Finish()));
  if (!status.ok()) return status;
  if (!summary) return absl::DataLossError("the server ended its reply without a summary");
  return *summary;
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() const {
  grpc::ClientContext context;
  v1::ModelInfo info;
  const grpc::Status status = stub_->GetModelInfo(&context, {}, &info);
  if (!status.ok()) return Explain(status);
  return info;
}

absl::StatusOr<v1::ClusterInfo> Client::GetClusterInfo() const {
  grpc::ClientContext context;
  v1::ClusterInfo info;
  const grpc::Status status = stub_->GetClusterInfo(&context, {}, &info);
  if (!status.ok()) return Explain(status);
  return info;
}

absl::Status Client::Explain(const grpc::Status& status) const {
  if (status.error_code() != grpc::StatusCode::UNAVAILABLE) return FromGrpc(status);
  return absl::UnavailableError(
      absl::StrCat("no server is serving at ", address_, ": ", status.error_message()));
}

}  // namespace tessera
