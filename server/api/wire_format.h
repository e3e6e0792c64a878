#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>

namespace tessera::server {

// Of a request in any encoding, counting each element of a list and each nested field. The largest
// valid one has under a hundred, and each may cost a hundred times the bytes that it came in.
inline constexpr int kMaxRequestFields = 1024;

// Whether a gRPC message is in gzip's or zlib's format. No request of ours begins as those do.
bool IsCompressed(const std::string& bytes);

// Parses a message from a stranger, compressed or not, in memory that follows `max_bytes`: fields
// are counted before any is built. Those that the message does not have are dropped. Returns its
// length once inflated.
absl::StatusOr<int64_t> ParseRequest(std::string bytes, int64_t max_bytes,
                                     google::protobuf::Message& message);

}  // namespace tessera::server
