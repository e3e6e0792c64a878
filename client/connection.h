#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "tessera/client.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera {

// What all of a Client's calls share: the channel, the key, the deadline and the retries.
class ClientConnection {
 public:
  // What a try tells of itself.
  struct Reply {
    bool heard = false;    // The server sent something before it failed.
    bool unnamed = false;  // It sent a summary that names no model.
  };
  using Attempt = std::function<grpc::Status(grpc::ClientContext& context, Reply& reply)>;

  explicit ClientConnection(Client::Options options);

  v1::Inference::Stub& stub() const { return *stub_; }
  // If the request names a `model`, no try goes to a server that would use another in its place.
  absl::Status Call(const std::string& model, const Attempt& attempt,
                    const Client::OnRetry& on_retry) const;

 private:
  std::unique_ptr<grpc::ClientContext> NewContext(absl::Time deadline) const;
  absl::Status Try(const std::string& model, const Attempt& attempt, absl::Time deadline,
                   Reply& reply) const;
  // Whether the server reads a request's `model`. Fails if it does not, and has another.
  absl::StatusOr<bool> ReadsName(const std::string& model, absl::Time deadline) const;

  Client::Options options_;
  std::unique_ptr<v1::Inference::Stub> stub_;
  mutable std::atomic<bool> reads_names_ = false;  // Known to, since it was last lost.
};

}  // namespace tessera
