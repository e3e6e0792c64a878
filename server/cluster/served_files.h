#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include <absl/status/status.h>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// The files of one version of a model: those of the first group whose ranks all loaded the same.
// They are compared by content, in the order of opening, since paths differ between hosts and
// between the snapshots of a repository.
class ServedFiles {
 public:
  using Files = google::protobuf::RepeatedPtrField<worker::v1::LoadedFile>;

  struct Refusal {
    int rank = 0;
    absl::Status cause;  // FAILED_PRECONDITION, as it is said of the default model.
    std::string change;  // The part of that which names the file.
  };

  // Takes what each rank of a group has loaded. Returns nothing if the group may serve.
  std::optional<Refusal> Admit(const std::map<int, Files>& by_rank);

 private:
  std::optional<std::pair<int, Files>> first_;  // With the rank.
};

}  // namespace tessera::server
