// From the name that a model asks for, today's in diffusers or transformers 4, to a file's key.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tessera::weights {

// How a stored tensor holds a parameter. The thirds are of its rows, once it is upright.
enum class Packing { kPlain, kFirstThird, kSecondThird, kLastThird };

struct StoredName {
  std::string key;
  Packing packing = Packing::kPlain;
  bool is_transposed = false;  // Of a matrix only.
};

// Lists where a parameter may be: at least one place, the usual one first.
using Naming = std::function<std::vector<StoredName>(const std::string& name)>;

// The name itself, and what other versions of diffusers and transformers wrote for it.
std::vector<StoredName> DiffusersNaming(const std::string& name);

// `naming` with `prefix` before each key.
Naming Prefixed(std::string prefix, Naming naming);

}  // namespace tessera::weights
