#include "client/cli/connection_flags.h"

#include <cstdlib>
#include <string>

#include <absl/strings/ascii.h>

#include "common/net/tls_flags.h"
#include "common/secrets.h"

namespace tessera::cli {

void AddConnectionFlags(CLI::App& command, Client::Options& options) {
  command.add_option("--server", options.address, "Default: " + options.address)
      ->type_name("HOST:PORT")
      ->envname("TESSERA_SERVER");
  // A key itself is no flag, since every user of the machine can read those.
  if (const char* key = std::getenv("TESSERA_API_KEY"))
    options.api_key = std::string(absl::StripAsciiWhitespace(key));
  const auto read_key = [&options](const std::string& file) {
    options.api_key = ValueOrThrow(ReadSecret(file), "--api-key-file");
  };
  command
      .add_option_function<std::string>("--api-key-file", read_key,
                                        "Default: the key in $TESSERA_API_KEY")
      ->type_name("FILE");
  AddTlsFlags(command, options.tls);
  AddSeconds(command, "--timeout", options.timeout,
             "For each request, waiting included (default: none)", 1e-3F);
  AddSeconds(command, "--retry-for", options.retry_for, "While no server answers (default: 15)");
}

}  // namespace tessera::cli
