#pragma once

#include "worker/comm/communicator.h"

namespace tessera::comm {

// For ranks that are threads of one process and share the returned connector.
Connector InProcessConnector();

}  // namespace tessera::comm
