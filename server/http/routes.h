#pragma once

#include <functional>
#include <string>

#include "common/net/address.h"
#include "common/serial_executor.h"
#include "server/api/gate.h"
#include "server/api/reception.h"
#include "server/http/message.h"
#include "server/metrics/metrics.h"

namespace tessera::server {

// The HTTP front door: probes, metrics, the page, the gRPC API in JSON, and OpenAI's Images API.
// Whatever takes time in proportion to a body is done on two threads of its own.
class Routes {
 public:
  struct Context {
    EventLoop& loop;
    const Coordinator& coordinator;
    Gate& gate;
    Reception& reception;
    const Metrics& metrics;
    Address address;
    bool needs_client_certificate = false;
    // OK, or why the server takes no work. Called on the HTTP thread.
    std::function<absl::Status()> readiness;
  };

  explicit Routes(Context context);

  Route Find(const HttpRequest& request);

 private:
  // Makes a reply's JSON, on the event loop.
  using Query = std::function<absl::StatusOr<std::string>()>;

  Route FindGet(const HttpRequest& request);
  Route FindPost(const HttpRequest& request);
  absl::Status CheckCaller(const HttpRequest& request) const;
  Route Ask(const HttpRequest& request, Query query) const;
  Query OfModel(std::function<absl::StatusOr<std::string>(const v1::ModelInfo&)> query) const;
  template <typename Request, typename Response>
  auto Open(const HttpRequest& request);
  template <typename Request, typename Response>
  Route Mirror(const HttpRequest& request);
  Route Images(const HttpRequest& request, bool is_edit);
  // Runs `read` here and now if that is quick, so that it does not wait behind uploads.
  void Read(HttpBody body, std::function<void(HttpBody)> read);

  const Context context_;
  const bool is_loopback_;
  const int64_t start_seconds_;
  SerialExecutor writer_;
  SerialExecutor reader_;
};

}  // namespace tessera::server
