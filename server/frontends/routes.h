#pragma once

#include <string>

#include "common/net/address.h"
#include "common/net/server/http_message.h"
#include "server/frontends/webui/webui_routes.h"
#include "server/metrics/metrics.h"
#include "server/requests/access_control.h"
#include "server/requests/fair_executor.h"
#include "server/requests/probes.h"
#include "server/requests/request_processor.h"

namespace tessera::server {

// The HTTP frontend: probes, metrics, the page, the gRPC API in JSON, OpenAI's Images API and
// AUTOMATIC1111's API. Whatever takes time in proportion to a body is done on other threads.
class Routes {
 public:
  struct Context {
    EventLoop& loop;
    const Coordinator& coordinator;
    AccessControl& access;
    RequestProcessor& processor;
    Probes& probes;
    const Metrics& metrics;
    Address address;
    bool needs_client_certificate = false;
  };

  explicit Routes(Context context);

  Route Find(const HttpRequest& request);

 private:
  Route Dispatch(const HttpRequest& request);
  Route Probe(absl::Status Probes::Health::*aspect, const char* text) const;
  Route FindGet(const HttpRequest& request);
  Route FindNativeGet(const HttpRequest& request);
  Route FindPost(const HttpRequest& request);
  absl::Status CheckCaller(const HttpRequest& request) const;
  absl::StatusOr<std::string> KeyOf(const HttpRequest& request) const;
  AccessControl::Pass Enter(const HttpRequest& request);
  template <typename Request, typename Response>
  auto Open(const HttpRequest& request, Route& route);
  template <typename Request, typename Response>
  Route Mirror(const HttpRequest& request);
  Route Images(const HttpRequest& request, bool is_edit);
  Route OpenAiModels(const HttpRequest& request);
  Route Tokens(const HttpRequest& request);
  Route RecipeOfFile(const HttpRequest& request);
  // Null if the body is quick to parse, so that it does not wait behind uploads.
  FairExecutor* ParsersFor(const HttpBody& body) const;

  const Context context_;
  const bool is_loopback_;
  const int64_t start_seconds_;
  FairExecutor writers_;
  WebUiRoutes webui_{{context_.processor, writers_, context_.coordinator.options().files.refiner}};
};

}  // namespace tessera::server
