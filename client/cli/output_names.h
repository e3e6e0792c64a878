#pragma once

#include <string>

#include <absl/status/statusor.h>

namespace tessera::cli {

// The file name of each picture, from `--out`.
class OutputNames {
 public:
  // The first `%d` or `%03d` in `pattern` stands for the picture's index; any other `%` is itself.
  // Without one, several pictures are numbered before the extension: out-000.png, out-001.png.
  static absl::StatusOr<OutputNames> Parse(const std::string& pattern, int count);

  std::string For(int index) const;
  // For `GenerateRequest.format`. PNG, unless the extension names another.
  const std::string& format() const { return format_; }

 private:
  std::string before_;
  int digits_ = 0;  // 0 if the name has no number.
  std::string after_;
  std::string format_ = "png";
};

}  // namespace tessera::cli
