// What the transports over c10d's back ends share.
#pragma once

#include <memory>
#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "common/launch/store.h"
#include "worker/comm/communicator.h"

namespace tessera::comm {

// The part of a store that belongs to the communicator `name`.
c10::intrusive_ptr<c10d::Store> OpenStore(Store& store, const std::string& name);

std::unique_ptr<Communicator> WrapBackend(c10::intrusive_ptr<c10d::Backend> backend);

}  // namespace tessera::comm
