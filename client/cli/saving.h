// What `tessera generate` does with the pictures or clips of one prompt or of many.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/cli/output_names.h"
#include "client/cli/printing.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// How many pictures or clips to expect. The server refuses a count out of range, and says why.
int PictureCount(const v1::GenerateRequest& request);

struct Destination {
  OutputNames names;
  int frame_rate = 0;  // These two are for a container.
  int quality = 0;
};

// Fails if the results could not be saved. `prompts` is the number of those from a file.
absl::StatusOr<Destination> PrepareDestination(const std::optional<std::string>& out,
                                               const v1::GenerateRequest& request,
                                               const v1::ModelInfo& model,
                                               std::optional<int> prompts);

// Saves what one request makes, and says so. Only one thread at a time may use any Saver.
//
// Frames that cannot become their clip's file are kept as PNGs, in a new folder beside its place.
class Saver {
 public:
  // `first` is added to each index, for the names.
  explicit Saver(const Destination& destination, int first = 0)
      : destination_(destination), first_(first) {}

  absl::Status Take(const v1::Image& image, const std::string& file);
  // Returns the request's outcome, with any failure to save a clip.
  absl::Status Finish(const absl::Status& call);

  // For `--json`, after Finish.
  Json Report(const std::string& prompt, const absl::StatusOr<v1::Summary>& summary) const;

 private:
  absl::Status Write(const v1::Image& image, const std::string& file);
  void KeepFrames(int index, const std::vector<std::string>& frames) const;

  const Destination& destination_;
  int first_;
  std::map<int, std::vector<std::string>> unfinished_;  // The frames so far, by index.
  std::map<int, Json> saved_;                           // By index.
  absl::Status outcome_;
};

}  // namespace tessera::cli
