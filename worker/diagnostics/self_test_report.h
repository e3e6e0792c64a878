#pragma once

#include <string>

#include "worker/diagnostics/report.h"

namespace tessera::diagnostics {

// What RunSelfTest returned, for people.
std::string FormatSelfTest(const Report& report);

}  // namespace tessera::diagnostics
