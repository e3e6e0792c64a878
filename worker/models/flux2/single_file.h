// FLUX.2 klein's transformer in one file, and the names of Black Forest Labs' code, which such
// files and kohya's and ai-toolkit's LoRAs keep.
#pragma once

#include <string>
#include <vector>

#include "worker/models/family.h"
#include "worker/weights/naming.h"

namespace tessera::models {

// A Naming.
std::vector<weights::StoredName> Flux2OriginalNaming(const std::string& name);

// Family::open_single_file.
SourcePtr OpenFlux2File(const weights::WeightFiles& file,
                        const weights::ModelSource::Options& options);

}  // namespace tessera::models
