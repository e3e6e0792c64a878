// What the HTTP server and the routes know of each other.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/match.h>

#include "common/base/priority.h"
#include "common/net/server/byte_budget.h"

namespace tessera {

struct HttpRequest {
  // Empty if the caller sent none. `name` is in lower case.
  std::string Header(const std::string& name) const {
    const auto header = headers.find(name);
    return header == headers.end() ? "" : header->second;
  }

  std::string method;
  std::string path;  // Unescaped, and without the query.
  std::map<std::string, std::string> headers;
  bool has_client_certificate = false;       // One that has been verified.
  std::map<std::string, std::string> query;  // Unescaped, with its names in lower case.
};

// Those of one name stay in their order.
using FormFields = std::multimap<std::string, std::string>;

struct HttpBody {
  bool is_form() const { return absl::StartsWithIgnoreCase(type, "multipart/form-data"); }

  absl::Status status;  // Why it was not read.
  std::string type;     // The Content-Type header.
  std::string text;
  std::shared_ptr<ByteBudget::Reservation> held;  // Of the text.
  Priority priority = Priority::kNormal;          // As far as can be seen without parsing it.
};

struct HttpHead {
  int status = 200;
  std::map<std::string, std::string> headers;
};

struct WholeReply {
  HttpHead head;
  std::string body;
};

// For Prometheus's text format.
inline HttpHead MetricsHead() {
  return {.headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
}

// A Server-Sent Event. `data` is one line.
inline std::string EventOf(const std::string& data) { return "data: " + data + "\n\n"; }

// Any thread may call these, also after the client or the server has gone. None blocks.
class HttpReply {
 public:
  virtual ~HttpReply() = default;

  // Either the whole reply at once...
  virtual void Send(HttpHead head, std::string body) = 0;
  // ...or in pieces, each after the `done` of the one before, which says whether the client is
  // still there.
  virtual void Begin(HttpHead head) = 0;
  virtual void Write(std::string piece, std::function<void(bool)> done) = 0;
  virtual void End() = 0;

  // `task` runs once the reply has been sent or the client has gone.
  virtual void OnClose(std::function<void()> task) = 0;
};

// What to do with a request, as decided from its headers. Runs on the server's one thread.
struct Route {
  std::function<void(HttpBody, std::shared_ptr<HttpReply>)> handle;
  size_t max_body_bytes = 0;
  std::shared_ptr<ByteBudget::Reservation> upload;  // With none, any body is dropped.
  // Any body but these is held to the limits of JSON.
  bool takes_forms = false;
  bool takes_file = false;
  bool may_half_close = false;  // The reply is sent even if the client has closed its own half.
  bool is_authenticated = false;
};

using Router = std::function<Route(const HttpRequest&)>;

}  // namespace tessera
