#pragma once

#include <string>
#include <vector>

#include "grpc/reflection/v1alpha/reflection.pb.h"

namespace tessera::server {

// gRPC's server reflection, from the descriptors that are linked in. Its own service holds a thread
// for each stream, and reads messages of any size from anyone.
grpc::reflection::v1alpha::ServerReflectionResponse Reflect(
    const grpc::reflection::v1alpha::ServerReflectionRequest& request,
    const std::vector<std::string>& services);

}  // namespace tessera::server
