#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "common/launch/store.h"

namespace tessera::comm {

// How the processes of one start of one group find each other.
struct Rendezvous {
  Store* store = nullptr;                 // Outlives the communicators.
  std::string own_address = "127.0.0.1";  // For Gloo. NCCL goes by NCCL_SOCKET_IFNAME.
  std::chrono::milliseconds transfer_timeout = std::chrono::minutes(10);
  // For a new communicator to carry something, from when all its ranks are ready for that.
  std::chrono::milliseconds first_transfer_timeout = std::chrono::minutes(1);
  // Is told, on any thread, why one does not, and sees to the end of the process: a stuck transfer
  // cannot be called back, and destructors would wait for it. If null, the reason is logged.
  std::function<void(const std::string& reason)> give_up;
};

}  // namespace tessera::comm
