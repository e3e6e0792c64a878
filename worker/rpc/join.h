#pragma once

#include <string>
#include <vector>

namespace tessera::rpc {

// `tessera-worker --coordinator`: runs this host's ranks as child processes, and replaces each
// whenever its group is started anew, so that launchers see no failure. Returns the exit status
// once the server has stopped, has refused a rank, or has been out of reach for too long.
int Join(const std::vector<std::string>& arguments);

}  // namespace tessera::rpc
