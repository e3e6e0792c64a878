#include "common/prompt/request_prompts.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/prompt/embedding_names.h"
#include "common/prompt/webui_prompt.h"

namespace tessera {
namespace {

bool IsLoraTag(const std::string& tag) {
  const std::string kind = KindOfTag(tag);
  return kind == "lora" || kind == "lyco";
}

absl::Status RefuseTag(const std::string& tag, const std::string& cause) {
  return absl::InvalidArgumentError(absl::StrCat("prompt has ", QuotedPart(tag), ": ", cause));
}

// <lora:NAME[:TEXT_ENCODER[:UNET]]>, whose two scales may also be given as te= and unet=.
absl::StatusOr<v1::Lora> LoraOfTag(const std::string& tag) {
  std::vector<std::string> parts = absl::StrSplit(tag.substr(1, tag.size() - 2), ':');
  for (std::string& part : parts) absl::StripAsciiWhitespace(&part);
  std::optional<float> text_encoder, unet;
  for (size_t i = 2; i < parts.size(); ++i) {
    absl::string_view number = parts[i];
    std::optional<float>* scale = i == 2 ? &text_encoder : i == 3 ? &unet : nullptr;
    if (absl::ConsumePrefix(&number, "te=")) scale = &text_encoder;
    if (absl::ConsumePrefix(&number, "unet=")) scale = &unet;
    if (scale == nullptr || !absl::SimpleAtof(number, &scale->emplace()) ||
        !std::isfinite(**scale)) {
      return RefuseTag(tag, absl::StrCat(QuotedPart(parts[i]),
                                         " is not a scale, and block weights and other options are "
                                         "not implemented (write <lora:NAME:SCALE>)"));
    }
  }
  v1::Lora lora;
  lora.set_scale(text_encoder.value_or(1));
  if (unet.value_or(lora.scale()) != lora.scale()) {
    return RefuseTag(tag,
                     "separate scales for the text encoder and the UNet are not implemented (write "
                     "<lora:NAME:SCALE>)");
  }
  lora.set_name(parts[1]);
  return lora;
}

absl::Status InField(const char* field, const absl::Status& status) {
  return absl::InvalidArgumentError(absl::StrCat(field, " ", status.message()));
}

int64_t MostChunksOf(const std::string& text, const EmbeddingNames& names) {
  constexpr int64_t kFewestTokens = 56;  // Of a chunk that ends at a comma.
  const absl::StatusOr<WebuiPrompt> prompt = WebuiPrompt::Parse(text);
  if (!prompt.ok()) return 1;
  int64_t chunks = 1;
  int64_t bytes = 0;
  for (const WebuiPrompt::Span& span : prompt->spans) {
    if (span.is_break) ++chunks;
    for (const EmbeddingNames::Piece& piece : names.Split(span.text)) {
      bytes += std::ssize(piece.text) - std::ranges::count(piece.text, ' ');
      // An embedding may end one chunk early, and fill the next.
      if (!piece.name.empty()) chunks += 2;
    }
  }
  return chunks + bytes / kFewestTokens;
}

}  // namespace

absl::StatusOr<std::vector<v1::Lora>> TaggedLoras(const v1::GenerateRequest& request) {
  std::vector<v1::Lora> loras;
  if (!HasWebuiSyntax(request)) return loras;
  const absl::StatusOr<WebuiPrompt> prompt = WebuiPrompt::Parse(request.prompt());
  if (!prompt.ok()) return InField("prompt", prompt.status());
  const absl::Status negative = WebuiPrompt::Parse(request.negative_prompt()).status();
  if (!negative.ok()) return InField("negative_prompt", negative);
  if (prompt->has_and) {
    return absl::InvalidArgumentError(
        "prompt has AND: composing several prompts is not implemented (for the word, write "
        R"("and" or A\ND; to keep parts apart, BREAK))");
  }
  for (const std::string& tag : prompt->tags) {
    if (KindOfTag(tag) == "hypernet")
      return RefuseTag(tag, "hypernetworks are not implemented (take the tag out)");
    if (!IsLoraTag(tag)) continue;
    absl::StatusOr<v1::Lora> lora = LoraOfTag(tag);
    if (!lora.ok()) return lora.status();
    loras.push_back(*std::move(lora));
  }
  return loras;
}

std::vector<std::string> SyntaxWarnings(const v1::GenerateRequest& request, bool is_negative) {
  const std::string& text = is_negative ? request.negative_prompt() : request.prompt();
  std::vector<std::string> warnings;
  if (!HasWebuiSyntax(request)) {
    if (const std::string_view found = FindWebuiSyntax(text); !found.empty()) {
      warnings.push_back(absl::StrCat("has web UI syntax, ", QuotedPart(found),
                                      ", which was read as text (for a web UI's reading, set "
                                      "prompt_syntax: --prompt-syntax webui)"));
    }
    return warnings;
  }
  const WebuiPrompt prompt = WebuiPrompt::Parse(text).value_or(WebuiPrompt());
  const auto idle = is_negative
                        ? prompt.tags.begin()
                        : std::find_if_not(prompt.tags.begin(), prompt.tags.end(), IsLoraTag);
  if (idle != prompt.tags.end()) {
    warnings.push_back(absl::StrCat("has ", QuotedPart(*idle),
                                    ", which was left out: only the prompt's <lora:NAME:SCALE> "
                                    "tags are applied"));
  }
  if (!prompt.first_comment.empty()) {
    warnings.push_back(absl::StrCat("has the comment ", QuotedPart(prompt.first_comment),
                                    R"(, which was left out (for the sign, write \#))"));
  }
  if (!is_negative && !prompt.last_weight.empty()) {
    warnings.push_back(absl::StrCat("ends in ", QuotedPart(prompt.last_weight),
                                    ", which was read as text: a web UI would multiply the "
                                    "guidance by it"));
  }
  return warnings;
}

int MostTextChunks(const worker::v1::JobSpec& spec) {
  const v1::GenerateRequest& request = spec.generate();
  if (!HasWebuiSyntax(request)) return 1;
  EmbeddingNames names;
  for (const worker::v1::Embedding& embedding : spec.embeddings()) names.Add(embedding.name());
  const int64_t chunks =
      std::max(MostChunksOf(request.prompt(), names),
               spec.branches() > 1 ? MostChunksOf(request.negative_prompt(), names) : 1);
  return static_cast<int>(std::min<int64_t>(chunks, kMaxPromptChunks));
}

}  // namespace tessera
