#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

namespace tessera::weights {

// Consumes a dotted name from the left, by whole words.
class NameReader {
 public:
  explicit NameReader(const std::string& name) : rest_("." + name) {}

  bool Take(const std::string& words) {
    if (!(rest_ + ".").starts_with("." + words + ".")) return false;
    rest_.erase(0, words.size() + 1);
    return true;
  }

  // Takes "LIST.N" and returns N.
  std::optional<int64_t> TakeItem(const std::string& list) {
    if (!rest_.starts_with("." + list + ".")) return std::nullopt;
    const size_t first = list.size() + 2;
    const std::string digits = rest_.substr(first, rest_.find('.', first) - first);
    uint32_t index = 0;
    if (!absl::SimpleAtoi(digits, &index)) return std::nullopt;
    rest_.erase(0, first + digits.size());
    return index;
  }

  // What is left, from its dot on, with its start replaced if it is one of `renames`.
  std::string Rest(std::initializer_list<std::pair<const char*, const char*>> renames = {}) const {
    NameReader reader = *this;
    for (const auto& [from, to] : renames) {
      if (reader.Take(from)) return absl::StrCat(".", to, reader.rest_);
    }
    return rest_;
  }

 private:
  std::string rest_;
};

}  // namespace tessera::weights
