// SIGTERM and SIGINT as a request to stop where no work is lost.
#pragma once

namespace tessera::training {

// From now on they do not end the process, but for a second SIGINT.
void CatchStopRequests();
bool IsStopRequested();

}  // namespace tessera::training
