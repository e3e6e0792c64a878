#pragma once

#include <filesystem>

#include <absl/status/status.h>

#include "common/net/address.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Clears away the file of an earlier run, and checks that a new one can be written.
absl::Status PrepareReadyFile(const std::filesystem::path& file);

// The file appears, or changes, all at once.
absl::Status WriteReadyFile(const std::filesystem::path& file, const Address& grpc,
                            const Address& http, const v1::ClusterInfo& cluster);

}  // namespace tessera::server
