// A VAE in a single file: by itself, or as part of a whole checkpoint.
#pragma once

#include <array>
#include <filesystem>
#include <memory>

#include "worker/weights/checkpoint.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr char kOriginalVaePrefix[] = "first_stage_model.";
// Where whole checkpoints have their VAE: Stable Diffusion's, and ComfyUI's of later families.
inline constexpr std::array<const char*, 2> kEmbeddedVaePrefixes = {kOriginalVaePrefix, "vae."};

// The names of Stable Diffusion's original code, which FLUX's keeps, without a prefix.
weights::Naming OriginalVaeNaming(const weights::Config& vae_config);

// That of a whole checkpoint, in either naming. Null if it has none.
std::shared_ptr<const weights::Checkpoint> EmbeddedVae(const weights::WeightFiles& file,
                                                       const weights::Config& config);

// Takes diffusers' naming, the original one, or a whole checkpoint.
std::shared_ptr<const weights::Checkpoint> OpenVaeFile(const std::filesystem::path& file,
                                                       const weights::Config& config);

}  // namespace tessera::models
