// The signals by which a user, a terminal or a batch system ends a job, as a request to stop where
// no work is lost.
#pragma once

namespace tessera::training {

// From now on they do not end the process, but for a SIGINT a second or more after the first. Under
// nohup, SIGHUP stays ignored.
void CatchStopRequests();
bool IsStopRequested();

}  // namespace tessera::training
