// Keeps a log that nobody reads from stopping the process that writes it.
#pragma once

#include <cstdint>

namespace tessera {

// Puts a pipe in the place of standard error, which two threads pass on to the real one. That
// covers what libraries print, and the children that inherit it. Lines are dropped whole when some
// megabytes of them wait or when they cannot be written, and the log says how many once it can.
// Call this once, and do not fork afterwards but to exec.
void StartLogRelay();

// Gives waiting lines up to a second to be written. `exit` and `abort` do so by themselves.
void FlushLogRelay();

// Since the start.
int64_t DroppedLogLines();

}  // namespace tessera
