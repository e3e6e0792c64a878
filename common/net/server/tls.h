#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/security/server_credentials.h>

namespace tessera {

// The server's identity, the same on every port. Thread-safe.
class ServerTls {
 public:
  struct Files {
    std::string certificate;
    std::string key;
    std::string client_authorities;  // Empty if clients need no certificate.
  };

  // Checks that the files are what they should be, and belong together.
  static absl::StatusOr<ServerTls> Load(const Files& files);

  bool is_mutual() const { return !client_authorities_.empty(); }
  std::shared_ptr<grpc::ServerCredentials> GrpcCredentials() const;
  // In PEM form.
  const std::string& certificate() const { return certificate_; }
  const std::string& key() const { return key_; }
  const std::string& client_authorities() const { return client_authorities_; }

 private:
  std::string certificate_;
  std::string key_;
  std::string client_authorities_;
};

}  // namespace tessera
