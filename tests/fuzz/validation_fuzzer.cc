// Any request gives either an order within every limit or a refusal that gRPC can carry.
#include <cstdint>
#include <string>

#include <google/protobuf/stubs/logging.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/requests/uploads.h"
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
  limits.set_max_cache_threshold(kMaxCacheThreshold);
  limits.set_max_references(4);
  limits.set_max_steps(kMaxSteps);
  limits.set_max_guidance(kMaxGuidance);
  limits.set_max_count(kMaxCount);
  limits.set_max_prompt_bytes(kMaxPromptBytes);
  return model;
}

void RequireWithinLimits(const JobSpec& spec) {
  const v1::GenerateRequest& request = spec.generate();
  for (const int32_t side : {request.width(), request.height()}) {
    REQUIRE(side > 0 && side <= kMaxSide && side % kSizeMultiple == 0);
  }
  REQUIRE(int64_t{request.width()} * request.height() <= kFuzzedPixels);
  REQUIRE(request.steps() >= 1 && request.steps() <= kMaxSteps);
  REQUIRE(request.guidance() >= 0 && request.guidance() <= kMaxGuidance);
  REQUIRE(request.scheduler() == "euler");
  const int64_t pixels = int64_t{request.width()} * request.height();
  REQUIRE(request.image().empty() || std::ssize(request.image()) == 3 * pixels);
  REQUIRE(request.mask().empty() ||
          (std::ssize(request.mask()) == pixels && !request.image().empty()));
  REQUIRE(!request.has_strength() || (request.strength() > 0 && request.strength() <= 1));
  for (const v1::Control& control : request.controls())
    REQUIRE(std::ssize(control.image()) == 3 * pixels);
  REQUIRE(request.references_size() <= 4 &&
          request.references_size() == spec.reference_sizes_size());
  for (int i = 0; i < request.references_size(); ++i)
    REQUIRE(std::ssize(request.references(i)) == 3 * ReferenceSizes(spec)[i].pixels());
  REQUIRE(request.cache_threshold() >= 0 && request.cache_threshold() <= kMaxCacheThreshold);
  for (const v1::Lora& lora : request.loras()) {
    REQUIRE(lora.name().find('/') == std::string::npos && !lora.name().starts_with('.'));
  }
  REQUIRE(request.count() >= 1 && request.count() <= kMaxCount);
  REQUIRE(std::ssize(request.prompt()) <= kMaxPromptBytes);
  REQUIRE(std::ssize(request.negative_prompt()) <= kMaxPromptBytes);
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
  auto spec = tessera::server::Validate(request, model);
  const absl::Status status =
      spec.ok() ? tessera::server::DecodeUploads(*spec, model) : spec.status();
  if (status.ok()) {
    tessera::server::RequireWithinLimits(*spec);
  } else {
    tessera::server::RequireReadableRefusal(status);
  }
  return 0;
}
