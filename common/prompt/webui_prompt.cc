#include "common/prompt/webui_prompt.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include "common/base/text.h"

namespace tessera {
namespace {

constexpr std::string_view kBreakWord = "BREAK";
constexpr std::string_view kBlanks = " \t\n\v\f\r";
constexpr std::string_view kDigits = "0123456789";
constexpr char kBracketAdvice[] = R"( (for a bracket that is text, write \( or \[))";

template <typename... Words>
absl::Status Unreadable(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

size_t SkipAll(std::string_view text, size_t position, std::string_view these) {
  return std::min(text.find_first_not_of(these, position), text.size());
}

bool IsOneOfAt(std::string_view text, size_t position, std::string_view these) {
  return position < text.size() && these.find(text[position]) != std::string_view::npos;
}

// Whether `word` stands there with no letter, digit or underscore of any script beside it.
bool IsWordAt(std::string_view text, size_t position, std::string_view word) {
  if (!text.substr(position).starts_with(word)) return false;
  constexpr size_t kLongestCharacter = 4;
  const size_t first = position - std::min(position, kLongestCharacter);
  const auto before = icu::UnicodeString::fromUTF8(text.substr(first, position - first));
  const auto after =
      icu::UnicodeString::fromUTF8(text.substr(position + word.size(), kLongestCharacter));
  const auto joins = [](UChar32 c) { return c == '_' || u_isalnum(c) != 0; };
  return !joins(before.char32At(before.length() - 1)) && !joins(after.char32At(0));
}

// The <KIND:ARGUMENTS> that starts there, if any. `text` ends in its last '>', so that no search
// for one is in vain.
std::string_view TagAt(std::string_view text, size_t position) {
  if (!IsOneOfAt(text, position, "<")) return {};
  size_t colon = position + 1;
  while (colon < text.size() && (absl::ascii_isalnum(text[colon]) || text[colon] == '_')) ++colon;
  if (colon == position + 1 || !IsOneOfAt(text, colon, ":") || text[colon + 1] == '>') return {};
  return text.substr(position, text.find('>', colon) + 1 - position);
}

std::string_view UpToLastTagEnd(std::string_view text) {
  return text.substr(0, text.rfind('>') + 1);
}

struct TypedWeight {
  std::string_view number;  // Empty if there is none.
  size_t end = 0;           // Of the blanks after it.
};

TypedWeight WeightAfter(std::string_view text, size_t colon) {
  const size_t first = SkipAll(text, colon + 1, kBlanks);
  const size_t last = SkipAll(text, first + (IsOneOfAt(text, first, "+-") ? 1 : 0), ".0123456789");
  const std::string_view number = text.substr(first, last - first);
  if (number.find_first_of(kDigits) == std::string_view::npos) return {};
  return {number, SkipAll(text, last, kBlanks)};
}

// The first [to:when], [from:to:when] or [a|b], which make a prompt differ between steps.
std::string_view FindSchedule(std::string_view text) {
  struct Group {
    size_t start = 0;
    int colons = 0;
    size_t last_colon = 0;
    bool has_bar = false;
  };
  std::vector<Group> open;
  for (size_t i = 0; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    if (IsOneOfAt(text, i, "([")) open.push_back({i});
    if (open.empty()) continue;
    Group& group = open.back();
    if (text[i] == '|') group.has_bar = true;
    if (text[i] == ':') {
      ++group.colons;
      group.last_colon = i;
    }
    if (!IsOneOfAt(text, i, ")]")) continue;
    if ((text[group.start] == '[') != (text[i] == ']')) {
      open.clear();  // Nothing around brackets that do not pair is a schedule.
      continue;
    }
    const bool alternates = group.has_bar && group.colons == 0;
    const bool edits = !group.has_bar && (group.colons == 1 || group.colons == 2) &&
                       WeightAfter(text, group.last_colon).end == i;
    if (text[i] == ']' && (alternates || edits))
      return text.substr(group.start, i + 1 - group.start);
    open.pop_back();
  }
  return {};
}

// Moves the tags and the comments to `prompt`, and returns the rest.
std::string WithoutTagsAndComments(std::string_view typed, WebuiPrompt& prompt) {
  const std::string_view tagged = UpToLastTagEnd(typed);
  std::string text;
  for (size_t i = 0; i < typed.size();) {
    if (const std::string_view tag = TagAt(tagged, i); !tag.empty()) {
      prompt.tags.emplace_back(tag);
      i += tag.size();
    } else if (typed[i] == '#') {
      const std::string_view comment = typed.substr(i, typed.find('\n', i) - i);
      if (prompt.first_comment.empty()) prompt.first_comment = comment;
      i += comment.size();
    } else {
      const size_t size = typed[i] == '\\' && IsOneOfAt(typed, i + 1, "\\#") ? 2 : 1;
      text += typed.substr(i, size);
      i += size;
    }
  }
  return text;
}

// The two kinds of bracket pair up apart. One that is never closed holds to the end, and one that
// was never opened is text.
absl::StatusOr<std::vector<WebuiPrompt::Span>> WeighedSpans(std::string_view text) {
  constexpr double kEmphasis = 1.1;
  std::vector<WebuiPrompt::Span> spans(1);  // The last is the one that grows.
  std::vector<size_t> round, square;        // The first span in each open bracket.
  const auto close = [&](std::vector<size_t>& open, double weight) {
    for (size_t i = open.back(); i < spans.size(); ++i) spans[i].weight *= weight;
    open.pop_back();
    spans.emplace_back();
  };
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const TypedWeight typed = c == ':' && !round.empty() ? WeightAfter(text, i) : TypedWeight();
    if (c == '\\') {
      if (IsOneOfAt(text, i + 1, "()[]\\")) spans.back().text += text[++i];
    } else if (c == '(' || c == '[') {
      if (round.size() + square.size() == kMaxPromptNesting)
        return Unreadable("has brackets more than ", kMaxPromptNesting, " deep", kBracketAdvice);
      (c == '(' ? round : square).push_back(spans.size());
      spans.emplace_back();
    } else if (!typed.number.empty() && IsOneOfAt(text, typed.end, ")")) {
      double weight = 1;
      if (!absl::SimpleAtod(std::string(typed.number), &weight))
        return Unreadable("has the weight ", QuotedPart(typed.number), ", which is not a number");
      close(round, weight);
      i = typed.end;
    } else if (c == ')' && !round.empty()) {
      close(round, kEmphasis);
    } else if (c == ']' && !square.empty()) {
      close(square, 1 / kEmphasis);
    } else if (IsWordAt(text, i, kBreakWord)) {
      absl::StripTrailingAsciiWhitespace(&spans.back().text);
      spans.push_back({.is_break = true});
      spans.emplace_back();
      i = SkipAll(text, i + kBreakWord.size(), kBlanks) - 1;
    } else {
      spans.back().text += c;
    }
  }
  while (!round.empty()) close(round, kEmphasis);
  while (!square.empty()) close(square, 1 / kEmphasis);
  return spans;
}

}  // namespace

absl::StatusOr<WebuiPrompt> WebuiPrompt::Parse(std::string_view typed) {
  WebuiPrompt prompt;
  const std::string text = WithoutTagsAndComments(typed, prompt);
  if (const std::string_view schedule = FindSchedule(text); !schedule.empty()) {
    return Unreadable("has ", QuotedPart(schedule),
                      ": prompt editing, [from:to:when], and alternation, [a|b], are not "
                      R"(implemented (keep one text; a weight is (text:0.5), and a bracket \[))");
  }
  absl::StatusOr<std::vector<Span>> spans = WeighedSpans(text);
  if (!spans.ok()) return spans.status();
  for (Span& span : *spans) {
    if (span.is_break) {
      prompt.spans.push_back({.is_break = true});
    } else if (span.text.empty()) {
      continue;
    } else if (!(std::abs(span.weight) <= kMaxPromptWeight)) {
      return Unreadable("gives ", QuotedPart(span.text), " the weight ", span.weight,
                        ": must be from ", -kMaxPromptWeight, " to ", kMaxPromptWeight,
                        kBracketAdvice);
    } else if (!prompt.spans.empty() && !prompt.spans.back().is_break &&
               prompt.spans.back().weight == span.weight) {
      prompt.spans.back().text += span.text;
    } else {
      prompt.spans.push_back(std::move(span));
    }
  }
  for (size_t i = 0; i < text.size() && !prompt.has_and; ++i)
    prompt.has_and = IsWordAt(text, i, "AND");
  if (const size_t colon = text.rfind(':');
      colon != std::string::npos && WeightAfter(text, colon).end == text.size())
    prompt.last_weight = text.substr(colon);
  return prompt;
}

std::string WebuiPrompt::Text() const {
  std::string text;
  for (const Span& span : spans) text += span.is_break ? " " : span.text;
  absl::StripAsciiWhitespace(&text);
  return text;
}

bool WebuiPrompt::HasWeights() const {
  return std::ranges::any_of(spans, [](const Span& span) { return span.weight != 1; });
}

std::string KindOfTag(std::string_view tag) {
  return absl::AsciiStrToLower(std::string(tag.substr(1, tag.find(':') - 1)));
}

std::string_view FindWebuiSyntax(std::string_view text) {
  const std::string_view tagged = UpToLastTagEnd(text);
  size_t bracket = std::string_view::npos;  // The latest round one, while it is open.
  for (size_t i = 0; i < text.size(); ++i) {
    if (const std::string_view tag = TagAt(tagged, i); !tag.empty()) {
      const std::string kind = KindOfTag(tag);
      if (kind == "lora" || kind == "lyco" || kind == "hypernet") return tag;
      i += tag.size() - 1;
    } else if (IsWordAt(text, i, kBreakWord)) {
      return kBreakWord;
    } else if (text[i] == '(') {
      if (IsOneOfAt(text, i + 1, "(")) return text.substr(i, text.find(')', i) - i);
      bracket = i;
    } else if (text[i] == ')') {
      bracket = std::string_view::npos;
    } else if (text[i] == ':' && bracket != std::string_view::npos) {
      const auto [number, end] = WeightAfter(text, i);
      // Not (16:9) or (at 10:30).
      const bool is_ratio =
          absl::ascii_isdigit(text[i - 1]) && number.find('.') == std::string_view::npos;
      if (!number.empty() && IsOneOfAt(text, end, ")") && !is_ratio)
        return text.substr(bracket, end + 1 - bracket);
    }
  }
  return FindSchedule(text);
}

std::string QuotedPart(std::string_view part) {
  constexpr size_t kShownBytes = 60;
  return absl::StrCat("\"", OneLine(std::string(part.substr(0, kShownBytes))),
                      part.size() > kShownBytes ? "...\"" : "\"");
}

}  // namespace tessera
