#pragma once

#include <chrono>
#include <string>

#include "common/notice_board.h"

namespace tessera::comm {

// How the processes of one start of one group find each other.
struct Rendezvous {
  NoticeBoard* board = nullptr;           // Outlives the communicators.
  std::string own_address = "127.0.0.1";  // For Gloo. NCCL goes by NCCL_SOCKET_IFNAME.
  std::chrono::milliseconds transfer_timeout = std::chrono::minutes(10);
};

}  // namespace tessera::comm
