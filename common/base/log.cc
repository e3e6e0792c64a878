#include "common/base/log.h"

#include <atomic>
#include <cstdio>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"

namespace tessera {
namespace {

std::atomic<bool> json_logs = false;

void Write(const char* level, const std::string& text_prefix, const std::string& message,
           const LogFields& fields) {
  std::string line;
  if (json_logs) {
    nlohmann::ordered_json object = {
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone())},
        {"level", level},
        {"message", AsUtf8(message)}};
    for (const auto& [name, value] : fields) object[name] = AsUtf8(value);
    line = object.dump();
  } else {
    line = text_prefix + OneLine(message);
    for (const auto& [name, value] : fields) {
      const std::string escaped = absl::Utf8SafeCEscape(AsUtf8(value));
      const char* quote = escaped.find_first_of(" \\") == std::string::npos ? "" : "\"";
      absl::StrAppend(&line, " ", name, "=", quote, escaped, quote);
    }
  }
  std::fputs((line + "\n").c_str(), stderr);
}

std::string TimeOfDay() {
  return absl::FormatTime("%H:%M:%E3S ", absl::Now(), absl::LocalTimeZone());
}

}  // namespace

void Log(const std::string& message, const LogFields& fields) {
  Write("info", TimeOfDay(), message, fields);
}

void Warn(const std::string& message, const LogFields& fields) {
  Write("warning", TimeOfDay() + "warning: ", message, fields);
}

void LogFatal(const std::string& program, const std::string& message) {
  Write("error", program + ": ", message, {});
}

void SetJsonLogs(bool json) { json_logs = json; }

}  // namespace tessera
