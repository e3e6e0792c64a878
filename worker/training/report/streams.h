// Standard output and error, written from threads of their own, so that a pipe or terminal that is
// closed or is not being read neither ends a run nor holds it up.
#pragma once

#include <string>

#include <absl/status/status.h>

namespace tessera::training {

// For the start of main. A write that cannot be made then fails, and does not kill the process.
void GuardWrites();

// As Log, Warn and LogFatal, and text as it is. They appear on standard error in this order.
void QueueLog(std::string message);
void QueueWarning(std::string message);
void QueueFatal(std::string message);
void QueueText(std::string text);
bool IsLogBehind();

// Waits for what is queued, but only briefly if it is not needed or a stop has been requested.
void DrainLog(bool is_needed);

// On standard output. Waits for its reader until a stop is requested.
absl::Status PrintResult(std::string text);

}  // namespace tessera::training
