#include "server/access_flags.h"

namespace tessera::server {

void AccessFlags::AddTo(CLI::App& app) {
  const std::string group = "Who may call";
  const auto add_file = [&](const char* flag, std::optional<std::string>& file, const char* help) {
    // An empty name, as from an unset variable, must not turn a guard off.
    const auto is_named = [](const std::string& name) {
      return name.empty() ? "must name a file" : "";
    };
    return AddText(app, flag, file, help)->check(is_named)->type_name("FILE")->group(group);
  };
  const auto add_address = [&](CLI::Option* option) {
    return option->type_name("HOST:PORT")->group(group);
  };
  add_address(app.add_option("--listen", grpc_,
                             "For gRPC; port 0 picks a free one (default: " + grpc_ + ")"));
  add_address(app.add_option(
      "--http", http_, "For the page, the HTTP API, metrics and probes (default: " + http_ + ")"));
  add_file("--api-keys-file", api_keys_file_,
           "KEY or NAME KEY on each line; every caller needs one");
  CLI::Option* certificate = add_file("--tls-cert", certificate_, "Serve TLS with this chain");
  certificate->needs(add_file("--tls-key", key_, "Its private key")->needs(certificate));
  add_file("--tls-client-ca", client_authorities_, "Callers need a certificate from one of these")
      ->needs(certificate);
  app.add_flag("--allow-unauthenticated", allow_unauthenticated_,
               "Listen beyond loopback with neither keys nor client certificates")
      ->group(group);
  CLI::Option* workers = add_address(AddText(app, "--worker-listen", workers_,
                                             "Start no workers, and wait for them to join here"));
  workers->needs(
      add_file("--worker-token-file", worker_token_file_, "The secret that they join with"));
}

void AccessFlags::Apply(ServerOptions& options) const {
  if (api_keys_file_) {
    options.api_keys = Keyring(ValueOrThrow(ReadSecrets(*api_keys_file_), "--api-keys-file"));
    options.cluster.limits.has_several_keys = options.api_keys.has_several_names();
  }
  if (certificate_) {
    options.tls = ValueOrThrow(
        ServerTls::Load({*certificate_, *key_, client_authorities_.value_or("")}), "TLS");
  }
  const auto endpoint = [&](const std::string& flag, const std::string& text) {
    Address address = ValueOrThrow(Address::Parse(text), flag + " " + text);
    if (!api_keys_file_ && !client_authorities_ && !allow_unauthenticated_ &&
        !address.IsLoopback()) {
      throw CLI::ValidationError(flag + " " + text,
                                 "is not a loopback address, so anyone could call; add "
                                 "--api-keys-file, --tls-client-ca or --allow-unauthenticated");
    }
    return address;
  };
  options.grpc = endpoint("--listen", grpc_);
  options.http = endpoint("--http", http_);

  if (!workers_) {
    options.worker_token = NewSecret();
    return;
  }
  options.workers = ValueOrThrow(Address::Parse(*workers_), "--worker-listen " + *workers_);
  options.worker_token = ValueOrThrow(ReadSecret(*worker_token_file_), "--worker-token-file");
  if (options.api_keys.NameOf("Bearer " + options.worker_token)) {
    throw CLI::ValidationError("--worker-token-file",
                               "the token is also an API key, so a client could pose as a worker");
  }
}

}  // namespace tessera::server
