#include "common/base/digest.h"

#include <absl/strings/escaping.h>
#include <openssl/sha.h>

namespace tessera {

std::string ShortDigest(const std::string& bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest.substr(0, 8));
}

}  // namespace tessera
