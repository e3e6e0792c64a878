#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

struct Secret {
  std::string name;  // Empty if it was given none.
  std::string value;

  bool operator==(const Secret&) const = default;
};

// One secret to a line, of 16 or more visible ASCII characters. Before it may stand a name and
// spaces. A name is shorter than any secret, so neither can be taken for the other, and is safe in
// logs and labels. Blank lines and those that start with # do not count. There is at least one
// secret, and no error quotes any.
absl::StatusOr<std::vector<Secret>> ReadSecrets(const std::filesystem::path& file);
// The same for a file that must hold just one.
absl::StatusOr<std::string> ReadSecret(const std::filesystem::path& file);

std::string NewSecret();

// The secrets that an endpoint accepts. Thread-safe.
class Keyring {
 public:
  // Secrets with one name are one caller. One without is named `key-` and eight hexadecimal digits
  // of a slow hash, the same in every file and on every server.
  explicit Keyring(const std::vector<Secret>& secrets = {});

  bool empty() const { return entries_.empty(); }
  bool has_several_names() const;
  // Takes the value of an Authorization header, "Bearer SECRET", and returns nothing unless the
  // secret is one of these. The time that it takes says nothing of the secrets.
  std::optional<std::string> NameOf(const std::string& authorization) const;

 private:
  struct Entry {
    std::string name;
    std::array<unsigned char, 32> digest;
  };

  std::vector<Entry> entries_;
};

}  // namespace tessera
