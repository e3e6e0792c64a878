// The textual inversions in --embedding-dir. Both functions read the disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/job/job_spec.h"

namespace tessera::server {

// Sorted.
std::vector<std::string> ListEmbeddings(const std::filesystem::path& folder);

// Gives a spec in `webui` syntax those that its prompts may name.
absl::Status AttachEmbeddings(const std::filesystem::path& folder, JobSpec& spec);

}  // namespace tessera::server
