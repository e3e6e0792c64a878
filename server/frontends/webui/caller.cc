#include "server/frontends/webui/caller.h"

#include <utility>

namespace tessera::server {

nlohmann::json WebUiCaller::option_changes() const {
  const std::lock_guard lock(mutex_);
  return option_changes_;
}

void WebUiCaller::ChangeOptions(const nlohmann::json& changes) {
  const std::lock_guard lock(mutex_);
  option_changes_.update(changes);
}

void WebUiCaller::Add(std::shared_ptr<WebUiGeneration> generation, std::function<void()> cancel) {
  const std::lock_guard lock(mutex_);
  calls_.push_back({std::move(generation), std::move(cancel)});
}

void WebUiCaller::Remove(const std::shared_ptr<WebUiGeneration>& generation) {
  const std::lock_guard lock(mutex_);
  calls_.remove_if([&](const OpenCall& call) { return call.generation == generation; });
}

std::string WebUiCaller::ProgressJson(bool with_preview) const {
  const std::lock_guard lock(mutex_);
  if (calls_.empty()) return IdleProgressJson();
  return calls_.front().generation->ProgressJson(static_cast<int>(calls_.size()), with_preview);
}

void WebUiCaller::Interrupt() {
  const std::lock_guard lock(mutex_);
  if (calls_.empty()) return;
  calls_.front().generation->MarkInterrupted();
  calls_.front().cancel();
  calls_.pop_front();
}

}  // namespace tessera::server
