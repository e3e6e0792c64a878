#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/ssl.h>

namespace tessera::server {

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
  // It refuses a bad client certificate but not a missing one, since probes have none.
  SSL_CTX* http_context() const { return context_.get(); }

 private:
  std::string certificate_;
  std::string key_;
  std::string client_authorities_;
  std::shared_ptr<SSL_CTX> context_;
};

}  // namespace tessera::server
