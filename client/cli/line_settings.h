// One line of a list in JSON Lines.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// The fields of a request that a line gives, which take the place of the flags'.
class LineSettings {
 public:
  // What the lines of one list share.
  struct Images {
    std::filesystem::path folder;                // Relative paths start here.
    std::map<std::string, std::string> digests;  // Of the files that have been read, by path.
  };

  // Reads the images that the line names, but keeps only their paths. An error names the field.
  static absl::StatusOr<LineSettings> Parse(std::string_view line, Images& images);

  const std::string& prompt() const { return values_.prompt(); }
  // As the line spells it, where the empty name is the server's default, or else `of_flag`.
  const std::string& ModelOr(const std::string& of_flag) const;
  // Those that the line has; each image is its path.
  const v1::GenerateRequest& values() const { return values_; }
  // Of all that decides the images, but the prompt, the seed and the model. Empty if there is
  // nothing else.
  const std::string& digest() const { return digest_; }

  // Reads the images again.
  absl::Status ApplyTo(v1::GenerateRequest& request) const;

 private:
  v1::GenerateRequest values_;
  // Apart from the values, which do not show an empty list or a 0 that was given.
  std::vector<const google::protobuf::FieldDescriptor*> given_;
  std::string digest_;
};

}  // namespace tessera::cli
