#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/weights/weight_files.h"

namespace tessera::models {

using SourcePtr = std::unique_ptr<const weights::ModelSource>;

// A family of image or video models. Each has a folder of its own, and registry.cc lists it. Its
// functions throw ModelError.
struct Family {
  std::vector<std::string> pipelines;  // Its diffusers classes.
  DiffusionModel (*open)(const weights::ModelSource& source) = nullptr;
  // Returns null for a file that is not of this family. May itself be null.
  SourcePtr (*open_single_file)(const weights::WeightFiles& file,
                                const weights::ModelSource::Options& options) = nullptr;
};

}  // namespace tessera::models
