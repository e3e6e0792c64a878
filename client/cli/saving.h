// What `tessera generate` does with the images or videos of one prompt or of many.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "client/cli/destination.h"
#include "client/cli/printing.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// Saves what one prompt makes, and says so. Only one thread at a time may Take or Finish, among all
// Savers. `index` is as Destination counts.
//
// Frames that cannot become their video's file are kept as PNGs, in a new folder beside its place.
class Saver {
 public:
  explicit Saver(Destination& destination) : destination_(destination) {}

  // Adds to the report those of these images that an earlier run finished.
  void ListExisting(int first, int count);
  // Fails only if the result is lost, so that more of them would be made in vain.
  absl::Status Take(int index, const v1::Image& image, const std::string& file);
  // Returns the request's outcome, with any result that is not under the name that was asked for.
  absl::Status Finish(const absl::Status& call);

  bool failed_a_video() const { return failed_a_video_; }
  // For `--json`, after Finish. `summary` may be null.
  Json Report(const std::string& prompt, const v1::Summary* summary) const;

 private:
  absl::Status Write(int index, const v1::Image& image, const std::string& file);
  absl::Status KeepFrames(int index, const std::vector<std::string>& frames) const;

  Destination& destination_;
  std::map<int, std::vector<std::string>> unfinished_;  // The frames so far, by image.
  std::map<int, Json> saved_;                           // By image.
  absl::Status outcome_;
  bool failed_a_video_ = false;
};

}  // namespace tessera::cli
