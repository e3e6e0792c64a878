#pragma once

#include <memory>
#include <vector>

#include "worker/comm/communicator.h"

namespace tessera::comm {

// Some ranks of `whole`, this one among them, as a communicator that counts its own traffic. It
// takes no memory, and making it needs no other rank. Subsets with no rank in common do not wait
// for each other. Any two ranks must start their transfers in one order across all subsets.
std::unique_ptr<Communicator> SubsetOf(Communicator& whole, std::vector<int> members);

}  // namespace tessera::comm
