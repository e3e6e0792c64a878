#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

// One secret to a line, of 16 or more visible ASCII characters. Blank lines and those that start
// with # do not count. There is at least one, and no error quotes any.
absl::StatusOr<std::vector<std::string>> ReadSecrets(const std::filesystem::path& file);
// The same for a file that must hold just one.
absl::StatusOr<std::string> ReadSecret(const std::filesystem::path& file);

std::string NewSecret();

// The secrets that open a door. Thread-safe.
class Keyring {
 public:
  explicit Keyring(const std::vector<std::string>& secrets = {});

  bool empty() const { return digests_.empty(); }
  // Takes the value of an Authorization header, "Bearer SECRET". The time that it takes says
  // nothing of the secrets.
  bool Admits(const std::string& authorization) const;

 private:
  std::vector<std::array<unsigned char, 32>> digests_;
};

}  // namespace tessera
