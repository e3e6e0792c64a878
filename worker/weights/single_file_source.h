// Checkpoints in Stable Diffusion's original layout: one file, with no configuration but what it
// declares (see declarations.h).
#pragma once

#include <filesystem>
#include <memory>

#include "worker/weights/model_source.h"

namespace tessera::weights {

std::unique_ptr<const ModelSource> OpenSingleFile(const std::filesystem::path& file,
                                                  const ModelSource::Options& options);

// A VAE in the original naming or in diffusers', alone or within a whole checkpoint.
std::shared_ptr<const Checkpoint> OpenVaeFile(const std::filesystem::path& file,
                                              const Config& config);

}  // namespace tessera::weights
