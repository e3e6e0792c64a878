#include "common/net/server/tls.h"

#include <tuple>

#include <absl/strings/str_cat.h>
#include <openssl/ssl.h>

#include "common/base/files.h"

namespace tessera {

absl::StatusOr<ServerTls> ServerTls::Load(const Files& files) {
  ServerTls tls;
  for (const auto& [file, text] :
       {std::tie(files.certificate, tls.certificate_), std::tie(files.key, tls.key_),
        std::tie(files.client_authorities, tls.client_authorities_)}) {
    const absl::StatusOr<std::string> read = file.empty() ? std::string() : ReadText(file);
    if (!read.ok()) return read.status();
    text = *read;
  }
  const auto refuse = [](const std::string& file, const std::string& reason) {
    return absl::InvalidArgumentError(absl::StrCat(file, ": ", reason));
  };
  const std::shared_ptr<SSL_CTX> trial(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = trial.get();
  // Or OpenSSL would ask on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1) {
    return refuse(files.key, "holds no private key in PEM form without a passphrase");
  }
  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
    return refuse(files.certificate, "holds no usable certificate in PEM form");
  }
  if (SSL_CTX_check_private_key(context) != 1) {
    return refuse(files.key, "is not the key of the first certificate in " + files.certificate);
  }
  if (files.client_authorities.empty()) return tls;
  if (SSL_CTX_load_verify_file(context, files.client_authorities.c_str()) != 1) {
    return refuse(files.client_authorities, "holds no certificate in PEM form");
  }
  return tls;
}

std::shared_ptr<grpc::ServerCredentials> ServerTls::GrpcCredentials() const {
  grpc::SslServerCredentialsOptions options(
      is_mutual() ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                  : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = client_authorities_;
  options.pem_key_cert_pairs = {{key_, certificate_}};
  return grpc::SslServerCredentials(options);
}

}  // namespace tessera
