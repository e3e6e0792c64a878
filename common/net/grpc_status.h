#pragma once

#include <optional>

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <grpcpp/support/status.h>

namespace tessera {

// A status's payloads travel as its google.rpc details.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// RESOURCE_EXHAUSTED with a google.rpc.RetryInfo.
absl::Status OverloadedError(const std::string& message, absl::Duration retry_delay);
std::optional<absl::Duration> RetryDelayOf(const absl::Status& status);

}  // namespace tessera
