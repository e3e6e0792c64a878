// Which files hold a component's weights. Every fault is a ModelError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "worker/weights/safetensors.h"

namespace tessera::weights {

struct WeightFiles {
  // Opens one safetensors or GGUF file. A pickle is refused, with the command that converts it. The
  // scales of fp8 weights are not listed as tensors: those weights load with them applied.
  static WeightFiles Open(const std::filesystem::path& file);

  // Opens STEM.safetensors in a component's folder, a variant of it such as STEM.fp16.safetensors,
  // or the shards that an index of either lists. `prefer_fp16` settles a folder that has both of
  // those two; any other variant is taken only if it is alone.
  static WeightFiles Find(const std::filesystem::path& folder, const std::string& stem,
                          bool prefer_fp16);

  // Only the tensors whose keys start with `prefix`.
  WeightFiles Under(const std::string& prefix) const;
  bool HasUnder(const std::string& prefix) const;
  // Along one dimension of a tensor that must be there. At least 1.
  int64_t SizeOf(const std::string& key, int dim) const;

  std::filesystem::path path;  // The file, or the index of the shards.
  std::set<std::string> shards;
  TensorMap tensors;
  std::map<std::string, std::string> metadata;  // The texts in a lone file's header.
};

// As one word of a command that an error asks the user to run.
std::string ShellWord(const std::filesystem::path& path);

}  // namespace tessera::weights
