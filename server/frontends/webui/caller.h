#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include <nlohmann/json.hpp>

#include "server/frontends/webui/generation_reply.h"

namespace tessera::server {

// What a web UI keeps for everyone, kept for one API key: its options and its open calls, of which
// the oldest is the current one. Thread-safe.
class WebUiCaller {
 public:
  // As ReadOptionChanges gives them.
  nlohmann::json option_changes() const;
  void ChangeOptions(const nlohmann::json& changes);

  void Add(std::shared_ptr<WebUiGeneration> generation, std::function<void()> cancel);
  void Remove(const std::shared_ptr<WebUiGeneration>& generation);

  // These two are of the current call.
  std::string ProgressJson(bool with_preview) const;
  void Interrupt();

 private:
  struct OpenCall {
    std::shared_ptr<WebUiGeneration> generation;
    std::function<void()> cancel;
  };

  mutable std::mutex mutex_;
  nlohmann::json option_changes_ = nlohmann::json::object();
  std::list<OpenCall> calls_;
};

}  // namespace tessera::server
