#include "client/cli/connection_flags.h"

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>

#include "common/base/secrets.h"
#include "common/base/text.h"
#include "common/flags/suggestions.h"
#include "common/flags/tls_flags.h"

namespace tessera::cli {

void AddConnectionFlags(CLI::App& command, Client::Options& options) {
  // Not CLI11's envname, which also applies to the subcommands that were not chosen, and so would
  // write over the chosen one's flag.
  const auto read_variable = [](const char* name, std::string& value) {
    const char* given = std::getenv(name);
    const absl::string_view text = absl::StripAsciiWhitespace(given != nullptr ? given : "");
    if (!text.empty()) value = std::string(text);
  };
  read_variable("TESSERA_SERVER", options.address);
  const auto is_named = [](const std::string& text) {
    return text.empty() ? "must not be empty" : "";
  };
  command
      .add_option("--server", options.address,
                  "Default: $TESSERA_SERVER, or " + Client::Options().address)
      ->check(is_named)
      ->type_name("HOST:PORT");
  // A key itself is no flag, since every user of the machine can read those.
  read_variable("TESSERA_API_KEY", options.api_key);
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

void WarnOfMistypedVariables(const Environment& environment) {
  std::vector<std::string> unset = {"server", "api-key"};
  std::erase_if(unset, [&](const auto& name) { return environment.contains(VariableOf(name)); });
  const std::string prefix = VariableOf("");
  for (const auto& [variable, value] : environment) {
    if (!variable.starts_with(prefix)) continue;
    const std::string suggestion =
        SuggestForSlip(variable.substr(prefix.size()), unset, VariableOf);
    if (suggestion.empty()) continue;
    std::cerr << "warning: " << OneLine(variable) << " is not read" << suggestion << '\n';
  }
}

}  // namespace tessera::cli
