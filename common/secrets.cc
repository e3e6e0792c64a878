#include "common/secrets.h"

#include <algorithm>
#include <random>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "common/files.h"

namespace tessera {
namespace {

constexpr size_t kShortestSecret = 16;

// Digests are compared, so that not even a secret's length shows.
std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(absl::string_view secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), digest.data());
  return digest;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ReadSecrets(const std::filesystem::path& file) {
  const absl::StatusOr<std::string> text = ReadText(file);
  if (!text.ok()) return text.status();
  const std::vector<std::string> lines =
      absl::StrSplit(absl::StrReplaceAll(*text, {{"\r\n", "\n"}, {"\r", "\n"}}), '\n');
  std::vector<std::string> secrets;
  for (size_t i = 0; i < lines.size(); ++i) {
    const absl::string_view line = absl::StripAsciiWhitespace(lines[i]);
    if (line.empty() || line[0] == '#') continue;
    // So that a heading, or two secrets on a line, is not taken for one.
    if (line.size() < kShortestSecret ||
        !std::all_of(line.begin(), line.end(), absl::ascii_isgraph) ||
        line.find_first_of("\"',;") != absl::string_view::npos) {
      return absl::InvalidArgumentError(
          absl::StrCat(file.string(), ", line ", i + 1,
                       ": a secret stands alone on its line, and is ", kShortestSecret,
                       " or more ASCII characters with no spaces, quotes, commas or semicolons"));
    }
    secrets.emplace_back(line);
  }
  if (secrets.empty()) return absl::InvalidArgumentError(file.string() + ": holds no secret");
  return secrets;
}

absl::StatusOr<std::string> ReadSecret(const std::filesystem::path& file) {
  const auto secrets = ReadSecrets(file);
  if (!secrets.ok()) return secrets.status();
  if (secrets->size() == 1) return secrets->front();
  return absl::InvalidArgumentError(
      absl::StrCat(file.string(), ": holds ", secrets->size(), " secrets, and must hold one"));
}

std::string NewSecret() {
  std::random_device entropy;
  std::string secret;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&secret, absl::Hex(entropy(), absl::kZeroPad8));
  return secret;
}

Keyring::Keyring(const std::vector<std::string>& secrets) {
  for (const std::string& secret : secrets) digests_.push_back(DigestOf(secret));
}

bool Keyring::Admits(const std::string& authorization) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return false;
  const auto given =
      DigestOf(absl::StripAsciiWhitespace(absl::string_view(authorization).substr(kScheme.size())));
  int matches = 0;
  for (const auto& known : digests_) {
    matches += static_cast<int>(CRYPTO_memcmp(known.data(), given.data(), given.size()) == 0);
  }
  return matches > 0;
}

}  // namespace tessera
