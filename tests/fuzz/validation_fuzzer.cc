// Any request gives either an order within every limit or a refusal that gRPC can carry.
#include <cstdint>
#include <string>

#include <google/protobuf/stubs/logging.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/requests/validation.h"
#include "tests/fuzz/require.h"

namespace tessera::server {
namespace {

constexpr int32_t kSizeMultiple = 8;
constexpr int64_t kFuzzedPixels = 65536;  // Few, or the time would go into scaling images.
// A status travels percent-encoded, in headers of 8 KiB in all.
constexpr size_t kMaxMessageBytes = 512;

v1::ModelInfo ModelThatTakesEverything() {
  v1::ModelInfo model;
  model.add_schedulers("euler");
  model.add_controlnets("edges");
  model.set_takes_loras(true);
  model.set_default_strength(0.8F);
  model.set_default_inpaint_strength(1);
  v1::Settings& defaults = *model.mutable_defaults();
  defaults.set_width(64);
  defaults.set_height(64);
  defaults.set_steps(30);
  defaults.set_guidance(5);
  defaults.set_scheduler("euler");
  v1::Limits& limits = *model.mutable_limits();
  limits.set_size_multiple(kSizeMultiple);
  limits.set_max_side(kMaxSide);
  limits.set_max_pixels(kFuzzedPixels);
  limits.set_max_upload_pixels(kFuzzedPixels);
  limits.set_max_loras(kMaxLoras);
  limits.set_max_clip_skip(2);
  limits.set_max_cache_interval(5);
  limits.set_max_steps(kMaxSteps);
  limits.set_max_guidance(kMaxGuidance);
  limits.set_max_count(kMaxCount);
  limits.set_max_prompt_bytes(kMaxPromptBytes);
  return model;
}

void RequireWithinLimits(const Order& order) {
  const v1::Settings& settings = order.settings;
  for (const int32_t side : {settings.width(), settings.height()}) {
    REQUIRE(side > 0 && side <= kMaxSide && side % kSizeMultiple == 0);
  }
  REQUIRE(int64_t{settings.width()} * settings.height() <= kFuzzedPixels);
  REQUIRE(settings.steps() >= 1 && settings.steps() <= kMaxSteps);
  REQUIRE(settings.guidance() >= 0 && settings.guidance() <= kMaxGuidance);
  REQUIRE(settings.scheduler() == "euler");
  const worker::v1::Extras& extras = order.extras;
  const int64_t pixels = int64_t{settings.width()} * settings.height();
  REQUIRE(extras.image().empty() || std::ssize(extras.image()) == 3 * pixels);
  REQUIRE(extras.mask().empty() ||
          (std::ssize(extras.mask()) == pixels && !extras.image().empty()));
  REQUIRE(!settings.has_strength() || (settings.strength() > 0 && settings.strength() <= 1));
  for (const v1::Control& control : extras.controls())
    REQUIRE(std::ssize(control.image()) == 3 * pixels);
  for (const v1::Lora& lora : extras.loras()) {
    REQUIRE(lora.name().find('/') == std::string::npos && !lora.name().starts_with('.'));
  }
  REQUIRE(order.count >= 1 && order.count <= kMaxCount);
  REQUIRE(std::ssize(order.prompt) <= kMaxPromptBytes);
  REQUIRE(std::ssize(order.negative_prompt.value_or("")) <= kMaxPromptBytes);
}

void RequireReadableRefusal(const absl::Status& status) {
  REQUIRE(absl::IsInvalidArgument(status));
  const std::string message(status.message());
  REQUIRE(!message.empty() && message.size() <= kMaxMessageBytes);
  REQUIRE(OneLine(message) == message);  // UTF-8, with no control character.
}

}  // namespace
}  // namespace tessera::server

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const tessera::v1::ModelInfo model = tessera::server::ModelThatTakesEverything();
  const google::protobuf::LogSilencer silencer;  // It logs each string that is not UTF-8.
  tessera::v1::GenerateRequest request;
  if (!request.ParseFromArray(data, static_cast<int>(size))) return 0;
  const auto order = tessera::server::Validate(request, model);
  if (order.ok()) {
    tessera::server::RequireWithinLimits(*order);
  } else {
    tessera::server::RequireReadableRefusal(order.status());
  }
  return 0;
}
