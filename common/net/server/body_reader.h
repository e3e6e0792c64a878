#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "common/net/server/http_message.h"
#include "common/net/server/json_outline.h"

namespace tessera {

// Gathers one request's body as it arrives. From the first reason to refuse it, it keeps nothing.
class BodyReader {
 public:
  // Takes the route's reservation.
  BodyReader(const HttpRequest& request, Route& route);

  // Whether to answer now, as the body is unwanted and the client has yet to send it or would take
  // long. Any other is read to its end, since many clients see no reply while they write.
  bool may_skip() const { return may_skip_; }
  // False once the body is too long even to drop.
  bool Add(std::string_view bytes);
  // An OK status changes nothing.
  void Refuse(const absl::Status& status);
  HttpBody Take();

 private:
  bool is_keeping() const { return max_bytes_ > 0 && body_.status.ok(); }
  void CheckLength(uint64_t bytes);

  const size_t max_bytes_;
  uint64_t received_ = 0;
  bool may_skip_ = false;
  bool is_json_ = true;
  JsonOutline outline_;
  HttpBody body_;
};

}  // namespace tessera
