// A VAE in a single file: by itself, or as part of a whole checkpoint.
#pragma once

#include <filesystem>
#include <memory>

#include "worker/weights/checkpoint.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr char kOriginalVaePrefix[] = "first_stage_model.";

// The names of Stable Diffusion's original code, without that prefix.
weights::Naming OriginalVaeNaming(const weights::Config& vae_config);

// Takes diffusers' naming, the original one, or a whole checkpoint.
std::shared_ptr<const weights::Checkpoint> OpenVaeFile(const std::filesystem::path& file,
                                                       const weights::Config& config);

}  // namespace tessera::models
