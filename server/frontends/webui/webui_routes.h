#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/net/server/http_message.h"
#include "server/requests/access_control.h"
#include "server/requests/request_processor.h"

namespace tessera::server {

class WebUiCaller;

// AUTOMATIC1111's API. Call it on the HTTP thread.
class WebUiRoutes {
 public:
  struct Context {
    RequestProcessor& processor;
    FairExecutor& writers;
    const std::string& refiner;  // The path of the server's --refiner.
  };

  explicit WebUiRoutes(const Context& context) : context_(context) {}

  static bool Has(const std::string& path);

  // `key` is the caller's, or the reason to refuse. `enter` asks for a place among the open
  // streams.
  Route Find(const HttpRequest& request, const absl::StatusOr<std::string>& key,
             const std::function<AccessControl::Pass()>& enter);

 private:
  using Caller = std::shared_ptr<WebUiCaller>;

  // These two return a route without a handler for a path that is not theirs.
  Route FindGet(const HttpRequest& request, const std::string& key, const Caller& caller) const;
  Route FindPost(const HttpRequest& request, const std::string& key, const Caller& caller,
                 const std::function<AccessControl::Pass()>& enter) const;
  Route Generate(const HttpRequest& request, AccessControl::Pass pass, const Caller& caller) const;

  const Context context_;
  std::map<std::string, Caller> callers_;  // By the key's name.
};

}  // namespace tessera::server
