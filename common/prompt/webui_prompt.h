// The grammar of AUTOMATIC1111's prompts. All of it takes time in proportion to the text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

inline constexpr size_t kMaxPromptNesting = 64;
inline constexpr double kMaxPromptWeight = 100;  // Either way from 0.

struct WebuiPrompt {
  struct Span {
    std::string text;
    double weight = 1;
    bool is_break = false;  // It then has no text.
  };

  // INVALID_ARGUMENT for [from:to:when], [a|b] and what is past the limits, with a message that is
  // fit to follow the field's name.
  static absl::StatusOr<WebuiPrompt> Parse(std::string_view typed);

  // The spans joined, for an encoder that knows neither weights nor chunks.
  std::string Text() const;
  bool HasWeights() const;

  std::vector<Span> spans;        // Neighbours of one weight are one span.
  std::vector<std::string> tags;  // Each <KIND:ARGUMENTS>, whole.
  std::string first_comment;
  // A web UI reads these two in a prompt, and not in a negative one. They stay in the spans.
  bool has_and = false;
  std::string last_weight;  // Such as ":1.2" at the very end.
};

// Of a tag, in lower case.
std::string KindOfTag(std::string_view tag);

// The first sign that a text was written for a web UI, or nothing. Single brackets are prose.
std::string_view FindWebuiSyntax(std::string_view text);

// The start of a part of a prompt, in quotes, for a message.
std::string QuotedPart(std::string_view part);

}  // namespace tessera
