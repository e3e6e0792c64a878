#pragma once

#include <string>

namespace tessera {

// The first 16 hexadecimal digits of the SHA-256. Training checkpoints store such digests.
std::string ShortDigest(const std::string& bytes);

}  // namespace tessera
