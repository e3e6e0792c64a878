#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/net/channel.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera {

// A connection to a Tessera server. Calls block; any number of threads may make them at once.
//
// A call that ends in UNAVAILABLE is made again, with growing pauses. Overload is the caller's to
// handle: RetryDelayOf, in common/net/grpc_status.h, reads the server's advice from the status.
class Client {
 public:
  struct Options {
    std::string address = "127.0.0.1:50051";
    std::string api_key;  // Empty for none.
    ChannelTls tls;
    absl::Duration timeout = absl::InfiniteDuration();  // For a call with all its tries.
    absl::Duration retry_for = absl::Seconds(15);       // From when the server was last heard.
  };

  // Called on the thread that called Generate. Any may be null. Another try shows no step back and
  // no picture twice.
  struct Callbacks {
    std::function<void(const v1::Progress&)> on_progress;
    // Gets each picture's whole file as soon as it is there. An error cancels the request.
    std::function<absl::Status(const v1::Image&, const std::string& file)> on_image;
    std::function<void(const v1::Preview&)> on_preview;
    // Once each time that the server is lost.
    std::function<void(const absl::Status& cause)> on_retry;
  };

  // Connects at the first call.
  explicit Client(Options options);

  absl::StatusOr<v1::Summary> Generate(v1::GenerateRequest request,
                                       const Callbacks& callbacks) const;
  absl::StatusOr<v1::ModelInfo> GetModelInfo() const;
  absl::StatusOr<v1::ClusterInfo> GetClusterInfo() const;

 private:
  // One try. It sets `heard` if the server sent anything before it failed.
  using Attempt = std::function<grpc::Status(grpc::ClientContext& context, bool& heard)>;

  absl::Status Call(const Attempt& attempt,
                    const std::function<void(const absl::Status&)>& on_retry = nullptr) const;

  Options options_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

}  // namespace tessera
