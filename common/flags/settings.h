#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/environment.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace tessera {

// ParseCommandLine, with two more sources for each flag of `app`. --max-batch is taken from the
// command line, or else from TESSERA_MAX_BATCH, or else from `max-batch` in the TOML file that
// --config names. Of two flags that exclude each other, the same order decides. A name that is not
// known is refused, with the nearest one that is. --print-config shows the outcome, as --help
// would.
//
// A source gives all the values of a repeatable flag, or none. A switch that is set to false counts
// as not given, unless it has a default_str, which says that its default depends on other flags.
absl::StatusOr<bool> ParseSettings(CLI::App& app, const std::vector<std::string>& arguments,
                                   const Environment& environment);

}  // namespace tessera
