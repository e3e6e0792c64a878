#include "worker/models/tokenizers/added_tokens.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <unicode/uchar.h>

#include "worker/models/tokenizers/code_points.h"
#include "worker/weights/input_file.h"

namespace tessera::models {
namespace {

using weights::Config;

Config ReadIf(bool wanted, const std::filesystem::path& file) {
  return wanted && weights::IsListed(file) ? Config::Read(file) : Config::Parse(file, "{}");
}

AddedToken DescribedToken(const Config& token, int64_t id) {
  return {.content = token.Get<std::string>("content"),
          .id = id,
          .normalized = token.Get("normalized", false),
          .strips_left = token.Get("lstrip", false),
          .strips_right = token.Get("rstrip", false)};
}

// Where the white space that starts at `position` ends.
size_t SkipWhiteSpace(std::string_view text, size_t position) {
  for (size_t next = position; next < text.size(); position = next) {
    if (u_isUWhiteSpace(NextCodePoint(text, next)) == 0) break;
  }
  return position;
}

std::string_view WithoutLastWhiteSpace(std::string_view text) {
  size_t end = 0;
  for (size_t next = 0; next < text.size();) {
    if (u_isUWhiteSpace(NextCodePoint(text, next)) == 0) end = next;
  }
  return text.substr(0, end);
}

}  // namespace

TokenizerFiles::TokenizerFiles(const std::filesystem::path& folder, bool read_tokenizer_json)
    : folder_(folder),
      config_(ReadIf(true, folder / "tokenizer_config.json")),
      special_tokens_(ReadIf(true, folder / "special_tokens_map.json")),
      tokenizer_json_(ReadIf(read_tokenizer_json, folder / "tokenizer.json")) {
  config_.RequireIfPresent({{"split_special_tokens", "false"}});
}

AddedToken TokenizerFiles::Special(const std::string& key, const std::string& fallback) const {
  const Config& source = special_tokens_.Has(key) ? special_tokens_ : config_;
  AddedToken token = source.IsObject(key) ? DescribedToken(source.Child(key), 0)
                                          : AddedToken{.content = source.Get(key, fallback)};
  if (token.content.empty()) source.Refuse(key, "is not a token");
  return token;
}

std::vector<AddedToken> TokenizerFiles::Added() const {
  std::vector<AddedToken> tokens;
  const auto add = [&](const AddedToken& token, const Config& source, const std::string& key) {
    if (token.content.empty() || token.id < 0) source.Refuse(key, "is not a token");
    tokens.push_back(token);
  };
  const auto add_described = [&](const Config& token, int64_t id) {
    token.RequireIfPresent({{"single_word", "false"}});
    add(DescribedToken(token, id), token, "content");
  };

  // Before transformers 4.34, the configuration did not list them.
  const bool is_old = !config_.Has("added_tokens_decoder");
  const Config ids = ReadIf(is_old, folder_ / "added_tokens.json");
  for (const std::string& content : ids.Keys()) {
    add({.content = content, .id = ids.Get<int64_t>(content), .normalized = true}, ids, content);
  }
  for (const Config& token : tokenizer_json_.Children("added_tokens")) {
    add_described(token, token.Get<int64_t>("id"));
  }
  if (is_old) return tokens;
  const Config by_id = config_.Child("added_tokens_decoder");
  for (const std::string& key : by_id.Keys()) {
    uint32_t id = 0;
    if (!absl::SimpleAtoi(key, &id)) by_id.Refuse(key, "is not a token");
    add_described(by_id.Child(key), id);
  }
  return tokens;
}

void TokenMatcher::Add(const AddedToken& token) {
  std::vector<AddedToken>& tokens = by_first_byte_[static_cast<uint8_t>(token.content.front())];
  std::erase_if(tokens, [&](const AddedToken& other) { return other.content == token.content; });
  const auto shorter = std::find_if(tokens.begin(), tokens.end(), [&](const AddedToken& other) {
    return other.content.size() < token.content.size();
  });
  tokens.insert(shorter, token);
  largest_id_ = std::max(largest_id_, token.id);
}

const AddedToken* TokenMatcher::AtStartOf(std::string_view text) const {
  for (const AddedToken& token : by_first_byte_[static_cast<uint8_t>(text.front())]) {
    if (text.starts_with(token.content)) return &token;
  }
  return nullptr;
}

const AddedToken* TokenMatcher::Find(std::string_view content) const {
  const AddedToken* token = content.empty() ? nullptr : AtStartOf(content);
  return token != nullptr && token->content == content ? token : nullptr;
}

void TokenMatcher::Split(std::string_view text, std::vector<int64_t>& ids,
                         const std::function<void(std::string_view)>& between) const {
  size_t start = 0;
  for (size_t position = 0; position < text.size();) {
    const AddedToken* token = AtStartOf(text.substr(position));
    if (token == nullptr) {
      ++position;
      continue;
    }
    std::string_view before = text.substr(start, position - start);
    if (token->strips_left) before = WithoutLastWhiteSpace(before);
    if (!before.empty()) between(before);
    ids.push_back(token->id);
    position += token->content.size();
    if (token->strips_right) position = SkipWhiteSpace(text, position);
    start = position;
  }
  if (start < text.size()) between(text.substr(start));
}

}  // namespace tessera::models
