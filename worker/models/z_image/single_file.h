// Z-Image's transformer in one file, and the names that such files and kohya's LoRAs keep from
// Lumina's code.
#pragma once

#include <string>
#include <vector>

#include "worker/models/family.h"
#include "worker/weights/naming.h"

namespace tessera::models {

// A Naming.
std::vector<weights::StoredName> ZImageOriginalNaming(const std::string& name);

// Family::open_single_file.
SourcePtr OpenZImageFile(const weights::WeightFiles& file,
                         const weights::ModelSource::Options& options);

}  // namespace tessera::models
