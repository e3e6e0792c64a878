// Tries each new communicator under a short deadline. Transports make their links at first use, and
// over a broken path that use does not fail, but hangs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/comm/communicator.h"
#include "worker/comm/rendezvous.h"

namespace tessera::comm {

// What the ranks of a communicator have said of themselves, by rank.
using Introductions = std::vector<std::string>;

struct Transport {
  Connector open;
  at::Device device = at::kCPU;
  std::string introduction;
  // The rest may be null. The first two return words for the operator, or nothing.
  // Why these ranks cannot be connected at all.
  std::function<std::string(const Introductions&)> obstacle;
  // What to try when a transfer between them fails. It is called on any thread.
  std::function<std::string(const Introductions&)> advice;
  // Called once they are connected. Returns whether it has logged how they reach other hosts, and
  // is then not called again.
  std::function<bool(const Introductions&)> log_network;
};

// Its communicators have carried the right values between every two ranks, and after ConnectSums in
// an all-reduce. Ranks wait for each other without limit, since one may still be loading weights,
// and only then does the rendezvous's first_transfer_timeout run. Throws if there is an obstacle.
Connector TriedConnector(Rendezvous rendezvous, Transport transport);

}  // namespace tessera::comm
