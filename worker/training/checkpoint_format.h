// A checkpoint on the disk: one safetensors file with the weights, AdamW's moments and the losses
// so far, under the model's own names, so that a run may resume on other workers.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "worker/training/trainer.h"
#include "worker/weights/draft_file.h"

namespace tessera::training {

inline constexpr std::pair<Optimizer::Part, const char*> kCheckpointPrefixes[] = {
    {Optimizer::Part::kWeights, "weights/"},
    {Optimizer::Part::kFirstMoment, "first_moment/"},
    {Optimizer::Part::kSecondMoment, "second_moment/"}};

struct SavedRun {
  weights::TensorMap tensors;  // The optimiser's, in fp32, under those prefixes.
  History history;
  std::map<std::string, std::string> metadata;
  uint32_t checksum = 0;  // Of a file that was read.
};

// Throws weights::WriteError.
void WriteCheckpoint(weights::DraftFile& draft, SavedRun run);

// Reads all of it, and throws if it is damaged or no checkpoint. Version 1 has no checksum, so only
// values that training cannot produce give its damage away. `initial` is what a run starts from.
SavedRun ReadCheckpoint(const std::filesystem::path& file, const weights::Checkpoint& initial);

[[noreturn]] void RefuseDamaged(const std::filesystem::path& file, const std::string& sign);

}  // namespace tessera::training
