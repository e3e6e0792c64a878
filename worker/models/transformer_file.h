// A diffusion transformer in one safetensors or GGUF file: by itself, or in a ComfyUI checkpoint
// that also has the VAE and the text encoders. Every fault is a ModelError.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/family.h"
#include "worker/weights/naming.h"

namespace tessera::models {

// Parameters go by diffusers' names here, whichever naming the file has.
class TransformerFile {
 public:
  // What a family makes of one. tools/hub/single_files.py chooses repositories and parts alike.
  struct Description {
    std::string family;             // For people.
    std::string transformer_class;  // In diffusers.
    // Gives the other parts if --model-config does not. Several if the file leaves it open.
    std::vector<std::string> repositories;
    // By their keys in the transformer's configuration. It is given the counts, since fine-tunes
    // drop blocks, and must already have the widths.
    std::map<std::string, int64_t> block_counts;
    std::map<std::string, int64_t> widths;
    std::optional<bool> guidance_embeds;
    // From a prefix in ComfyUI's checkpoints to the component that lies under it.
    std::map<std::string, std::string> text_encoders;
  };

  // Nothing unless the file has all of `marks`, which tell its family from the others.
  static std::optional<TransformerFile> Find(const weights::WeightFiles& file,
                                             const weights::Naming& original_naming,
                                             const std::vector<std::string>& marks);

  bool Has(const std::string& parameter) const { return TensorOf(parameter).defined(); }
  // Of a matrix; 0 if it is none.
  int64_t Columns(const std::string& parameter) const;
  // Of a list of blocks, which has these names in the two namings.
  int64_t CountBlocks(const std::string& list, const std::string& original_list) const;

  // A distilled model has the same tensors as its base, so only a file's name can tell them apart:
  // `base_word` among its letters, or `distilled_word` and no "base" at all. Otherwise returns
  // both.
  std::vector<std::string> DistilledOrBase(const std::string& distilled_word,
                                           const std::string& base_word,
                                           const std::string& distilled,
                                           const std::string& base) const;

  SourcePtr Open(const Description& description,
                 const weights::ModelSource::Options& options) const;

 private:
  TransformerFile(weights::WeightFiles file, std::string prefix, weights::Naming naming);

  // Undefined if the file lacks it.
  at::Tensor TensorOf(const std::string& parameter) const;

  weights::WeightFiles file_;
  std::string prefix_;
  weights::Naming naming_;  // With the prefix.
};

}  // namespace tessera::models
