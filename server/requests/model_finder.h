#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/cluster/coordinator.h"
#include "server/requests/fair_executor.h"

namespace tessera::server {

// From the names that clients send to the coordinator's models. Is called on the event loop and
// calls back there, perhaps at once. It reads the disk on other threads, and never for the default.
class ModelFinder {
 public:
  // With OK the model is open. Otherwise it is null unless the name was found.
  using Found = std::function<void(const ModelPtr&, const absl::Status&)>;

  struct Caller {
    FairExecutor::Owner owner;  // With the call that Coordinator::Cancel may be given.
    std::function<bool()> is_abandoned = [] { return false; };
  };

  ModelFinder(EventLoop& loop, Coordinator& coordinator);

  // The empty name is the default.
  void Open(const Caller& caller, const std::string& name, Found found);
  void List(const std::string& key, std::function<void(const v1::ModelList&)> reply);
  // Those that the flags name.
  void ReadAhead();

 private:
  void Find(const FairExecutor::Owner& owner, const std::string& name,
            std::function<void(const absl::StatusOr<ModelPtr>&)> found);

  EventLoop& loop_;
  Coordinator& coordinator_;
  std::optional<FairExecutor> disk_;  // If there are several models.
};

}  // namespace tessera::server
