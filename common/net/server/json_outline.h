#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>

#include "common/base/priority.h"

namespace tessera {

// Follows a JSON text as it arrives, building nothing, so that one whose values or nesting would
// cost far more memory than its bytes never reaches a parser. It checks no syntax.
class JsonOutline {
 public:
  absl::Status Add(std::string_view bytes);

  // What the text's `priority` asks for. It only decides when the text is parsed.
  Priority priority() const { return priority_; }

 private:
  void EndMember();

  char quote_ = 0;  // Of the string that is open. Protobuf's parser takes single ones too.
  bool is_escaped_ = false;
  int depth_ = 0;
  int values_ = 0;
  std::string member_;  // The start of the outer object's current one, without quotes and spaces.
  Priority priority_ = Priority::kNormal;
};

}  // namespace tessera
