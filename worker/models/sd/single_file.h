// Whole models of the Stable Diffusion families in one file, in the original code's naming.
#pragma once

#include <memory>

#include "worker/weights/model_source.h"
#include "worker/weights/weight_files.h"

namespace tessera::models {

// A family's files are told by where their text encoders lie. tools/hub/single_files.py has the
// same table.
struct SingleFileLayout {
  const char* name = nullptr;
  const char* base_repository = nullptr;
  const char* former_repository = nullptr;  // Gone from the hub, but as good where a cache has it.
  const char* clip = nullptr;       // The prefix of an encoder in transformers' naming, if any.
  const char* open_clip = nullptr;  // Likewise in OpenCLIP's. With both, this is the second.
  bool is_refiner = false;          // SDXL's, which has only the second.

  bool has_second_encoder() const {
    return is_refiner || (clip != nullptr && open_clip != nullptr);
  }
  bool is_sd2() const { return clip == nullptr && !is_refiner; }
  bool Fits(const weights::WeightFiles& file) const;
};

bool HasOriginalUnet(const weights::WeightFiles& file);

// The configuration and tokenizers come from --model-config, or else from the base repository.
std::unique_ptr<const weights::ModelSource> OpenSingleFile(
    const weights::WeightFiles& file, const SingleFileLayout& layout,
    const weights::ModelSource::Options& options);

}  // namespace tessera::models
