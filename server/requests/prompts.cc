#include "server/requests/prompts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "common/base/limits.h"
#include "common/prompt/request_prompts.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// The same for the spellings of a name that always mean one file.
std::string LoraPath(const v1::Lora& lora) {
  return absl::StrReplaceAll(absl::StripSuffix(lora.name(), ".safetensors"), {{"\\", "/"}});
}

// Only the workers' folder can tell whether "Ink" is "styles/ink".
bool MayBeOneLora(const v1::Lora& one, const v1::Lora& other) {
  const std::string a = LooseName(LoraPath(one));
  const std::string b = LooseName(LoraPath(other));
  const auto last_part = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  return a == b || last_part(a) == b || a == last_part(b);
}

// Tags for one name add up.
absl::StatusOr<std::vector<v1::Lora>> SumOfTags(const std::vector<v1::Lora>& tags) {
  std::vector<v1::Lora> sums;
  for (const v1::Lora& tag : tags) {
    if (const auto sum = std::ranges::find(sums, LoraPath(tag), LoraPath); sum != sums.end()) {
      sum->set_scale(sum->scale() + tag.scale());
    } else if (sums.size() == kMaxLoras) {
      return Invalid("prompt names more than ", kMaxLoras, " LoRAs");
    } else {
      sums.push_back(tag);
    }
  }
  return sums;
}

// The tag takes the place of its entry in `listed`, or else joins `added`.
absl::Status AddTaggedLora(const v1::Lora& tag, std::vector<v1::Lora>& listed,
                           std::vector<v1::Lora>& added) {
  // A file's recipe has a LoRA both ways, with its scale in decimals.
  constexpr float kSameScale = 1e-4F;
  if (const auto same = std::ranges::find(listed, LoraPath(tag), LoraPath); same != listed.end()) {
    if (same->has_scale() && std::abs(same->scale() - tag.scale()) > kSameScale) {
      return Invalid("lora ", Quoted(tag.name()), " has the scale ", tag.scale(),
                     " in the prompt and ", same->scale(), " in loras: give it once");
    }
    *same = tag;
    return absl::OkStatus();
  }
  for (const v1::Lora& other : listed) {
    if (!MayBeOneLora(tag, other)) continue;
    return Invalid("lora ", Quoted(tag.name()), " in the prompt may be ", Quoted(other.name()),
                   " in loras: give it once, or if they are two, give both in the same place");
  }
  added.push_back(tag);
  return absl::OkStatus();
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

  tags = SumOfTags(*tags);
  status = tags.status();
  status.Update(CheckRange("number of loras", request.loras_size(), 0, kMaxLoras));
  if (!status.ok()) return status;
  std::vector<v1::Lora> listed(request.loras().begin(), request.loras().end());
  std::vector<v1::Lora> added;
  for (const v1::Lora& tag : *tags) status.Update(AddTaggedLora(tag, listed, added));
  request.mutable_loras()->Assign(listed.begin(), listed.end());
  request.mutable_loras()->Add(added.begin(), added.end());
  return status;
}

}  // namespace tessera::server
