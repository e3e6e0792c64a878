#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "server/cluster/model_loader.h"
#include "server/cluster/open_request.h"
#include "server/cluster/questions.h"

namespace tessera::server {

// The requests that have been accepted and cannot be scheduled yet. In turn, each waits for its
// model to be read, has its prompts measured and its memory checked, and waits for its LoRAs to be
// read. Most pass at once. Lives on the event loop.
class PendingRequests {
 public:
  using Request = std::shared_ptr<OpenRequest>;
  // Takes each request once: with OK to be scheduled, and otherwise to be ended.
  using Done = std::function<void(const Request&, const absl::Status&)>;

  PendingRequests(ModelLoader& loader, Questions& questions, Done done)
      : loader_(loader), questions_(questions), done_(std::move(done)) {}

  // Its demand has been added to its model's. Returns whether it has to wait.
  bool Add(const Request& request);
  void Cancel(const void* client);
  void EndAll(const absl::Status& status);

 private:
  void CountChunks(const Request& request);
  void ReadLoras(const Request& request);
  void Release(const void* client, const absl::Status& status);

  ModelLoader& loader_;
  Questions& questions_;
  const Done done_;
  // By client. What they wait for has only weak pointers, and so holds none that has ended.
  std::map<const void*, Request> pending_;
};

}  // namespace tessera::server
