#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>

namespace tessera::server {

// Whether a gRPC message is in gzip's or zlib's format. No request of ours begins as those do.
bool IsCompressed(const std::string& bytes);

// Parses a message from a stranger, compressed or not, in memory that follows `max_bytes`: fields
// are counted before any is built. Those that the message does not have are dropped. Returns its
// length once inflated.
absl::StatusOr<int64_t> ParseRequest(std::string bytes, int64_t max_bytes,
                                     google::protobuf::Message& message);

}  // namespace tessera::server
