#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tessera::tasks {

// Turns tokens' bytes into pieces of text that are whole UTF-8 and hold no part of a stop string.
// Bytes that are no character become U+FFFD, as they do in transformers.
class TextStream {
 public:
  explicit TextStream(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Returns the text that these bytes settle. With `is_last`, nothing is held back.
  std::string Add(const std::string& bytes, bool is_last);
  // Whether a stop string has come. The text ended before it.
  bool is_stopped() const { return is_stopped_; }

 private:
  std::vector<std::string> stops_;
  std::string unfinished_;  // The start of a character.
  std::string held_;        // Text that may be the start of a stop string.
  bool is_stopped_ = false;
};

}  // namespace tessera::tasks
