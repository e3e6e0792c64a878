#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera {

// A connection to a Tessera server. Calls block; any number of threads may make them at once.
class Client {
 public:
  // Called on the thread that called Generate. Either may be null.
  struct Callbacks {
    std::function<void(const v1::Progress&)> on_progress;
    // Gets each picture's whole file as soon as it is there. An error cancels the request.
    std::function<absl::Status(const v1::Image&, const std::string& file)> on_image;
  };

  // `address` is HOST:PORT. Connects at the first call.
  explicit Client(const std::string& address);

  absl::StatusOr<v1::Summary> Generate(const v1::GenerateRequest& request,
                                       const Callbacks& callbacks) const;
  absl::StatusOr<v1::ModelInfo> GetModelInfo() const;
  absl::StatusOr<v1::ClusterInfo> GetClusterInfo() const;

 private:
  absl::Status Explain(const grpc::Status& status) const;

  std::string address_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

}  // namespace tessera
