// The textual inversions in --embedding-dir. Both functions read the disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/job/job_spec.h"

namespace tessera::server {

// Sorted. An embedding's name is its file's, without the extension, in whichever subfolder it lies.
// Pickles are left out.
std::vector<std::string> ListEmbeddings(const std::filesystem::path& folder);

// Gives a spec in `webui` syntax those that its prompts name. Refuses one that is a pickle or too
// large; what else is wrong with a file shows on the workers.
absl::Status AttachEmbeddings(const std::filesystem::path& folder, JobSpec& spec);

}  // namespace tessera::server
