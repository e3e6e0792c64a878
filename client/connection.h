#pragma once

#include <functional>
#include <memory>

#include "tessera/client.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera {

// What all of a Client's calls share: the channel, the key, the deadline and the retries.
class ClientConnection {
 public:
  // One try. It sets `heard` if the server sent anything before it failed.
  using Attempt = std::function<grpc::Status(grpc::ClientContext& context, bool& heard)>;

  explicit ClientConnection(Client::Options options);

  v1::Inference::Stub& stub() const { return *stub_; }
  absl::Status Call(const Attempt& attempt, const Client::OnRetry& on_retry) const;

 private:
  Client::Options options_;
  std::unique_ptr<v1::Inference::Stub> stub_;
};

}  // namespace tessera
