#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "server/http/message.h"

namespace tessera::server {

// The bytes of all bodies that have arrived and have yet to be let go.
using BufferedBytes = std::shared_ptr<std::atomic<int64_t>>;

// Gathers one request's body as it arrives. From the first reason to refuse it, it keeps nothing.
class BodyReader {
 public:
  BodyReader(const HttpRequest& request, size_t max_bytes, BufferedBytes buffered);

  // Whether to answer now, as the body is unwanted and the client has yet to send it or would take
  // long. Any other is read to its end, since many clients see no reply while they write.
  bool may_skip() const { return may_skip_; }
  // False once the body is too long even to drop.
  bool Add(std::string_view bytes);
  HttpBody Take() { return std::move(body_); }

 private:
  bool is_keeping() const { return max_bytes_ > 0 && body_.status.ok(); }
  void Refuse(const absl::Status& status);
  void CheckLength(uint64_t bytes);

  const size_t max_bytes_;
  const BufferedBytes buffered_;
  const std::shared_ptr<int64_t> kept_ = std::make_shared<int64_t>();
  uint64_t received_ = 0;
  bool may_skip_ = false;
  HttpBody body_;
};

}  // namespace tessera::server
