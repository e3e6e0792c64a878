// One timestamped line on standard error for each event. Lines of several threads or processes
// never mix, and nothing that is logged can start a line of its own.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tessera {

using LogFields = std::vector<std::pair<std::string, std::string>>;

void Log(const std::string& message, const LogFields& fields = {});
void Warn(const std::string& message, const LogFields& fields = {});
// The reason that `program` is about to exit.
void LogFatal(const std::string& program, const std::string& message);

// From now on, each line is a JSON object with "time", "level", "message" and the fields.
void SetJsonLogs(bool json);

}  // namespace tessera
