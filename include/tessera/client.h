// Tessera's C++ client. tessera/v1/tessera.proto documents the messages and the statuses.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "tessera/channel_tls.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera {

class ClientConnection;

// Calls block; any number of threads may make them at once. Copies share one connection.
//
// A call that ends in UNAVAILABLE is made again, with growing pauses and the same seed. Overload is
// the caller's to handle: see OverloadDelay.
//
// A server from before requests had a `model` would ignore it. There, a call that names any model
// but that server's own is INVALID_ARGUMENT, and is not sent.
//
// Callbacks run on the thread that made the call, and any may be null. One that returns an error
// cancels the request, and the call returns that error.
class Client {
 public:
  struct Options {
    std::string address = "127.0.0.1:50051";
    std::string api_key;  // Empty for none.
    ChannelTls tls;
    absl::Duration timeout = absl::InfiniteDuration();  // For a call with all its tries.
    absl::Duration retry_for = absl::Seconds(15);       // From when the server was last heard.
  };

  // Called once each time that the server is lost.
  using OnRetry = std::function<void(const absl::Status& cause)>;

  // Another try shows no step back, and no image or frame twice.
  struct Callbacks {
    std::function<void(const v1::Progress&)> on_progress;
    // Gets the whole file of each image, or of each frame of a video, as soon as it is there.
    std::function<absl::Status(const v1::Image&, const std::string& file)> on_image;
    std::function<void(const v1::Preview&)> on_preview;
    OnRetry on_retry;
    // Asked as the server's messages arrive, so that an error can cancel before the next image.
    std::function<absl::Status()> keep_going;
  };

  // Another try repeats no piece. Should it not begin as the first did, the call is ABORTED.
  struct TextCallbacks {
    std::function<absl::Status(const v1::Piece&)> on_piece;
    OnRetry on_retry;
  };

  // Connects at the first call.
  explicit Client(Options options);

  absl::StatusOr<v1::Summary> Generate(v1::GenerateRequest request,
                                       const Callbacks& callbacks) const;
  absl::StatusOr<v1::CompletionSummary> Complete(v1::CompleteRequest request,
                                                 const TextCallbacks& callbacks) const;
  absl::StatusOr<v1::ModelList> ListModels(const OnRetry& on_retry = nullptr) const;
  // Of the default model, which the empty name also stands for.
  absl::StatusOr<v1::ModelInfo> GetModelInfo(const OnRetry& on_retry = nullptr) const;
  absl::StatusOr<v1::ModelInfo> GetModelInfoByName(const std::string& model,
                                                   const OnRetry& on_retry = nullptr) const;
  absl::StatusOr<v1::ClusterInfo> GetClusterInfo(const OnRetry& on_retry = nullptr) const;
  absl::StatusOr<v1::AdapterList> ListAdapters(const OnRetry& on_retry = nullptr) const;
  absl::StatusOr<v1::TokenCount> CountTokens(const v1::CountTokensRequest& request,
                                             const OnRetry& on_retry = nullptr) const;

  // If the server refused a call as overload, how long it advises waiting.
  static std::optional<absl::Duration> OverloadDelay(const absl::Status& status);

 private:
  std::shared_ptr<const ClientConnection> connection_;
};

}  // namespace tessera
