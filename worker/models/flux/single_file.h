// FLUX.1's transformer in one file, and the names of Black Forest Labs' code, which such files and
// kohya's LoRAs keep.
#pragma once

#include <string>
#include <vector>

#include "worker/models/family.h"
#include "worker/weights/naming.h"

namespace tessera::models {

// A Naming. A name with no counterpart comes back unchanged.
std::vector<weights::StoredName> FluxOriginalNaming(const std::string& name);

// Family::open_single_file.
SourcePtr OpenFluxFile(const weights::WeightFiles& file,
                       const weights::ModelSource::Options& options);

}  // namespace tessera::models
