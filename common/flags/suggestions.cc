#include "common/flags/suggestions.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"

namespace tessera {
namespace {

// Each of our names, with what other programs call it. The first that a command has is taken.
constexpr std::pair<const char*, const char*> kOtherNames[] = {
    {"generate", "create img2img inpaint run txt2img"},
    {"models", "list ls"},
    {"status", "info loras ps"},

    {"clip-skip", "clip-stop-at-last-layers"},
    {"control", "control-image controlnet controlnet-conditioning-scale"},
    {"control-end", "control-guidance-end"},
    {"control-start", "control-guidance-start"},
    {"controls", "control-guidance-end control-guidance-start"},
    {"count", "batch-count batch-size n n-iter n-samples num-images num-images-per-prompt"},
    {"frame-rate", "fps"},
    {"frames", "num-frames"},
    {"guidance", "cfg cfg-scale guidance-scale scale"},
    {"hires-scale", "enable-hr hires hires-fix hr-scale"},
    {"hires-size", "hires-height hires-width hr-resize-x hr-resize-y"},
    {"hires-steps", "hr-second-pass-steps"},
    {"hires-upscaler", "hr-upscaler"},
    {"image", "i init-image init-images init-img input input-image"},
    {"invert-mask", "inpainting-mask-invert"},
    {"mask", "mask-image"},
    {"mask-padding", "inpaint-full-res inpaint-full-res-padding padding-mask-crop"},
    {"masked-content", "inpainting-fill"},
    {"max-tokens", "max-length max-new-tokens"},
    {"negative-prompt", "neg-prompt"},
    {"out", "o output-dir"},
    {"prompt", "caption p positive text"},
    {"prompts", "from-file prompt-file"},
    {"reference", "ip-adapter-image"},
    {"reference-scale", "ip-adapter-scale"},
    {"refiner-start", "denoising-end refiner-switch-at"},
    {"scheduler", "sampler sampler-index sampler-name sampling-method"},
    {"seed", "generator"},
    {"server", "address host port url"},
    {"size", "height resolution width"},
    {"steps", "ddim-steps max-train-steps num-inference-steps num-steps sampling-steps"},
    {"strength", "denoise denoising-strength"},

    {"dtype", "no-half precision"},
    {"listen", "host port server-name"},
    {"max-batch", "batch-size max-num-seqs"},
    {"model", "checkpoint ckpt pretrained-model-name-or-path"},
    {"model-dir", "checkpoint-dir checkpoints-dir ckpt-dir"},
    {"parallel", "num-gpus tensor-parallel-size tp"},
    {"quantize", "fp8 quantization"},

    {"learning-rate", "lr"},
    {"lora-rank", "network-dim rank"},
    {"data", "instance-data-dir train-data-dir"}};

std::string NameFromElsewhere(const std::string& name, const std::vector<std::string>& known) {
  for (const auto& [ours, others] : kOtherNames) {
    if (!absl::StrContains(absl::StrCat(" ", others, " "), " " + name + " ")) continue;
    // A request's field is the plural of a flag that is repeated.
    for (const std::string& form : {std::string(ours), absl::StrCat(ours, "s")}) {
      if (std::ranges::count(known, form) > 0) return form;
    }
  }
  return "";
}

// Not any name that holds the other: subseed is no seed, and image-cfg-scale no image.
bool IsShortOrLongFor(const std::string& name, const std::string& ours) {
  constexpr size_t kShortestPart = 3;
  if (std::min(name.size(), ours.size()) < kShortestPart) return false;
  return ours.starts_with(name) || ours.ends_with("-" + name) ||
         (name.starts_with(ours) && name.find('-', ours.size() + 1) == std::string::npos);
}

std::string NameThatOverlaps(const std::string& name, const std::vector<std::string>& known) {
  const auto gap = [&](const std::string& other) {
    return std::abs(std::ssize(other) - std::ssize(name));
  };
  std::string nearest;
  for (const std::string& other : known) {
    if (IsShortOrLongFor(name, other) && (nearest.empty() || gap(other) < gap(nearest)))
      nearest = other;
  }
  return nearest;
}

}  // namespace

std::string PlainName(const std::string& given) {
  // Word processors and blogs make longer dashes of two short ones.
  const std::string name =
      absl::StrReplaceAll(absl::AsciiStrToLower(given), {{"_", "-"}, {"–", "-"}, {"—", "-"}});
  return name.substr(std::min(name.find_first_not_of('-'), name.size()));
}

std::string SuggestForSlip(const std::string& given, const std::vector<std::string>& known,
                           const SpellName& spell) {
  // The name alone decides, since a longer text is allowed more slips.
  const std::string name = PlainName(given);
  if (DidYouMean(name, known).empty()) return "";
  std::vector<std::string> spelt(known.size());
  std::ranges::transform(known, spelt.begin(), spell);
  return DidYouMean(spell(name), spelt);
}

std::string SuggestName(const std::string& given, const std::vector<std::string>& known,
                        const SpellName& spell) {
  const std::string name = PlainName(given);
  std::string meant = std::ranges::count(known, name) > 0 ? name : NameFromElsewhere(name, known);
  if (meant.empty() && DidYouMean(name, known).empty()) meant = NameThatOverlaps(name, known);
  return SuggestForSlip(meant.empty() ? name : meant, known, spell);
}

std::string SuggestFlag(const std::string& given, const std::vector<std::string>& known) {
  return SuggestName(given, known, [](const std::string& name) { return "--" + name; });
}

std::string VariableOf(const std::string& name) {
  return "TESSERA_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
}

}  // namespace tessera
