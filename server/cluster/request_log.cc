#include "server/cluster/request_log.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/log.h"

namespace tessera::server {

void LogRequest(const std::string& id, const Order* order, const absl::Status& outcome,
                absl::Duration duration, bool with_prompts) {
  LogFields fields = {{"request_id", id}, {"status", absl::StatusCodeToString(outcome.code())}};
  if (!outcome.message().empty()) fields.emplace_back("error", outcome.message());
  if (order == nullptr) return Log("request refused", fields);

  const v1::Settings& settings = order->settings;
  fields.insert(fields.end(),
                {{"seconds", absl::StrFormat("%.3f", absl::ToDoubleSeconds(duration))},
                 {"size", absl::StrCat(settings.width(), "x", settings.height())},
                 {"steps", absl::StrCat(settings.steps())},
                 {"count", absl::StrCat(order->count)}});
  if (with_prompts) {
    fields.emplace_back("seed", absl::StrCat(order->seed));
    fields.emplace_back("prompt", order->prompt);
    if (order->negative_prompt) fields.emplace_back("negative_prompt", *order->negative_prompt);
  }
  Log("request ended", fields);
}

}  // namespace tessera::server
