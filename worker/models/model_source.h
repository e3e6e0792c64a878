#pragma once

#include "worker/models/family.h"

namespace tessera::models {

// A diffusers folder, or a single file that some family knows, with any other VAE in place of its
// own. Throws ModelError.
SourcePtr OpenModelSource(const weights::ModelSource::Options& options);

}  // namespace tessera::models
