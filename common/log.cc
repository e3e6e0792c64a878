#include "common/log.h"

#include <cstdio>
#include <string>

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

namespace tessera {

void Log(std::string_view message) {
  const std::string line = absl::StrFormat(
      "%s %s\n", absl::FormatTime("%H:%M:%E3S", absl::Now(), absl::LocalTimeZone()), message);
  std::fputs(line.c_str(), stderr);
}

}  // namespace tessera
