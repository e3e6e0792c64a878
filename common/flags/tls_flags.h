// The flags with which `tessera` and `tessera-worker` connect over TLS.
#pragma once

#include <string>

#include "common/base/files.h"
#include "common/flags/command_line.h"
#include "common/net/channel.h"

namespace tessera {

inline void AddTlsFlags(CLI::App& app, ChannelTls& tls) {
  const auto add_pem = [&](const std::string& flag, std::string& pem, const std::string& label,
                           const std::string& help) {
    const auto read = [flag, label, &pem](const std::string& file) {
      pem = ValueOrThrow(ReadText(file), flag);
      if (pem.find(label + "-----") == std::string::npos) {
        throw CLI::ValidationError(flag + " " + file, "holds no " + label + " in PEM form");
      }
    };
    return app.add_option_function<std::string>(flag, read, help)->type_name("FILE");
  };
  app.add_flag("--tls", tls.enabled, "Connect over TLS, and trust the system's authorities");
  add_pem("--tls-ca", tls.authorities, "CERTIFICATE", "Connect over TLS, and trust these");
  CLI::Option* certificate =
      add_pem("--tls-client-cert", tls.certificate, "CERTIFICATE", "For mutual TLS");
  CLI::Option* key = add_pem("--tls-client-key", tls.key, "PRIVATE KEY", "Of that certificate");
  certificate->needs(key);
  key->needs(certificate);
}

}  // namespace tessera
