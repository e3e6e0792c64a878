#pragma once

#include <string>

#include <grpcpp/server_context.h>

namespace tessera::server {

// Empty if the caller sent none.
inline std::string MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return "";
  return {entry->second.begin(), entry->second.end()};
}

}  // namespace tessera::server
