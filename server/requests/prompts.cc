#include "server/requests/prompts.h"

#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "common/base/limits.h"
#include "common/prompt/request_prompts.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// Tags seldom name a LoRA's subfolders, so "ink" is taken for "styles/ink".
template <typename Loras>
v1::Lora* SameLoraIn(Loras& loras, const v1::Lora& wanted) {
  const auto key_of = [](const v1::Lora& lora) {
    return LooseName(
        absl::StrReplaceAll(absl::StripSuffix(lora.name(), ".safetensors"), {{"\\", "/"}}));
  };
  const auto last_part = [](const std::string& key) { return key.substr(key.rfind('/') + 1); };
  const std::string key = key_of(wanted);
  for (v1::Lora& lora : loras) {
    const std::string other = key_of(lora);
    if (other == key || last_part(other) == key || other == last_part(key)) return &lora;
  }
  return nullptr;
}

}  // namespace

absl::Status ResolvePrompts(v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (request.prompt_syntax().empty()) request.set_prompt_syntax("plain");
  absl::Status status =
      CheckChoice("prompt_syntax", request.prompt_syntax(), std::array{"plain", "webui"});
  absl::StatusOr<std::vector<v1::Lora>> tags = TaggedLoras(request);
  status.Update(tags.status());
  if (!status.ok() || tags->empty()) return status;
  if (!model.takes_loras()) {
    return Invalid("prompt names the LoRA ", Quoted(tags->front().name()),
                   ", and this server was started without --lora-dir");
  }

  std::vector<v1::Lora> tagged;
  for (v1::Lora& tag : *tags) {
    if (v1::Lora* earlier = SameLoraIn(tagged, tag)) {
      earlier->set_scale(earlier->scale() + tag.scale());
    } else if (tagged.size() == kMaxLoras) {
      return Invalid("prompt names more than ", kMaxLoras, " LoRAs");
    } else {
      tagged.push_back(std::move(tag));
    }
  }
  // A file's recipe has a LoRA both ways, with its scale in decimals.
  constexpr float kSameScale = 1e-4F;
  for (const v1::Lora& tag : tagged) {
    v1::Lora* listed = SameLoraIn(*request.mutable_loras(), tag);
    if (listed == nullptr) {
      *request.add_loras() = tag;
    } else if (!listed->has_scale()) {
      listed->set_scale(tag.scale());
    } else if (std::abs(listed->scale() - tag.scale()) > kSameScale) {
      return Invalid("lora ", Quoted(tag.name()), " has the scale ", tag.scale(),
                     " in the prompt and ", listed->scale(), " in loras: give it once");
    }
  }
  return absl::OkStatus();
}

}  // namespace tessera::server
