#pragma once

#include <string>
#include <string_view>

#include <absl/status/statusor.h>

namespace tessera {

// A text file as people save it, in UTF-8 or in what its byte order mark says, as UTF-8 with no
// mark and with "\n" for each line's end. An error's message is fit to follow the file's name.
absl::StatusOr<std::string> DecodePlainText(std::string_view bytes);

}  // namespace tessera
