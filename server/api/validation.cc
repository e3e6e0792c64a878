#include "server/api/validation.h"

#include <algorithm>
#include <string>

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/limits.h"

namespace tessera::server {
namespace {

template <typename... Words>
absl::Status Invalid(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

template <typename Number>
absl::Status CheckRange(const std::string& field, Number value, Number least, Number most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " ", absl::StrFormat("%.10g", static_cast<double>(value)),
                 ": must be from ", least, " to ", most, " (try ", value > most ? most : least,
                 ")");
}

absl::Status CheckText(const std::string& field, const std::string& text, int64_t most_bytes) {
  if (std::ssize(text) <= most_bytes) return absl::OkStatus();
  return Invalid(field, " of ", text.size(), " bytes: must be at most ", most_bytes, " bytes");
}

absl::Status CheckScheduler(const std::string& name, const v1::ModelInfo& model) {
  const auto& known = model.schedulers();
  if (std::find(known.begin(), known.end(), name) != known.end()) return absl::OkStatus();
  // A status travels in a header, which has little room.
  constexpr size_t kQuotedBytes = 40;
  return Invalid("scheduler \"", absl::CHexEscape(name.substr(0, kQuotedBytes)),
                 "\": must be one of ", absl::StrJoin(known, ", "));
}

}  // namespace

absl::StatusOr<Order> Validate(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  Order order = {.prompt = request.prompt(),
                 .count = request.has_count() ? request.count() : 1,
                 .settings = model.defaults(),
                 .preview_interval = request.preview_interval()};
  if (request.priority() == v1::PRIORITY_LOW) order.priority = Priority::kLow;
  if (request.priority() == v1::PRIORITY_HIGH) order.priority = Priority::kHigh;
  if (request.has_negative_prompt()) order.negative_prompt = request.negative_prompt();
  // 32 bits are all that PyTorch's CPU generator uses, and they survive JSON and JavaScript.
  order.seed = request.has_seed() ? request.seed() : absl::Uniform<uint32_t>(absl::BitGen());
  v1::Settings& settings = order.settings;
  if (request.has_width()) settings.set_width(request.width());
  if (request.has_height()) settings.set_height(request.height());
  if (request.has_steps()) settings.set_steps(request.steps());
  if (request.has_guidance()) settings.set_guidance(request.guidance());
  if (request.has_scheduler()) settings.set_scheduler(request.scheduler());

  const v1::Limits& limits = model.limits();
  absl::Status status =
      CheckSize({settings.height(), settings.width()}, limits.size_multiple(), limits.max_pixels());
  status.Update(CheckRange("steps", settings.steps(), 1, limits.max_steps()));
  status.Update(CheckRange("guidance", settings.guidance(), 0.0F, limits.max_guidance()));
  status.Update(CheckRange("count", order.count, 1, limits.max_count()));
  status.Update(CheckText("prompt", request.prompt(), limits.max_prompt_bytes()));
  status.Update(CheckText("negative_prompt", request.negative_prompt(), limits.max_prompt_bytes()));
  status.Update(CheckScheduler(settings.scheduler(), model));
  status.Update(CheckRange("preview_interval", order.preview_interval, 0, kMaxSteps));
  if (!v1::Priority_IsValid(request.priority())) {
    status.Update(Invalid("priority ", request.priority(),
                          ": must be PRIORITY_LOW, PRIORITY_NORMAL or PRIORITY_HIGH"));
  }
  if (!status.ok()) return status;
  return order;
}

std::string RequestId(const std::string& given) {
  constexpr size_t kLongest = 64;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.:", c);
  };
  if (!given.empty() && given.size() <= kLongest && std::ranges::all_of(given, is_plain))
    return given;
  return absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(absl::BitGen()), absl::kZeroPad16));
}

}  // namespace tessera::server
