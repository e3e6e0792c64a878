#pragma once

#include <memory>

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

namespace tessera::server {

// Serialises a message without copying its large strings: the buffer points into the message, and
// keeps it alive. So an upload costs neither time nor memory for each stream that it is written to.
grpc::ByteBuffer SharedBufferOf(const std::shared_ptr<const google::protobuf::Message>& message);

}  // namespace tessera::server
