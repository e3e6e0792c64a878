#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <utility>

#include <absl/strings/str_split.h>

namespace tessera {

using Environment = std::map<std::string, std::string>;

inline Environment CurrentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.insert(
        std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  }
  return environment;
}

}  // namespace tessera
