// From the name that a model asks for, today's in diffusers or transformers 4, to a file's key.
#pragma once

#include <compare>
#include <functional>
#include <string>
#include <vector>

namespace tessera::weights {

// Which rows of a stored tensor, once it is upright, are a parameter: of `parts` equal parts,
// `count` from `first` on. The first part follows the last.
struct Packing {
  static constexpr Packing Third(int which) { return {.first = which, .parts = 3}; }
  static constexpr Packing SwappedHalves() { return {.first = 1, .count = 2, .parts = 2}; }

  int first = 0;
  int count = 1;
  int parts = 1;

  auto operator<=>(const Packing&) const = default;
};

struct StoredName {
  std::string key;
  Packing packing;
  bool is_transposed = false;  // Of a matrix only.
};

// Lists where a parameter may be: at least one place, the usual one first.
using Naming = std::function<std::vector<StoredName>(const std::string& name)>;

// The name itself, and what other versions of diffusers and transformers wrote for it.
std::vector<StoredName> DiffusersNaming(const std::string& name);

// `naming` with `prefix` before each key.
Naming Prefixed(std::string prefix, Naming naming);

}  // namespace tessera::weights
