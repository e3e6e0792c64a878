#include "common/base/secrets.h"

#include <algorithm>
#include <map>
#include <random>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "common/base/files.h"

namespace tessera {
namespace {

constexpr size_t kShortestSecret = 16;

// Digests are compared, so that not even a secret's length shows.
std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(absl::string_view secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), digest.data());
  return digest;
}

// Slow, so that the name is no quicker a way to try guesses than the server is.
std::string NameFor(const std::string& secret) {
  constexpr unsigned char kSalt[] = "tessera key name";
  constexpr int kRounds = 4096;
  std::string hash(4, '\0');
  PKCS5_PBKDF2_HMAC(secret.data(), static_cast<int>(secret.size()), kSalt, sizeof kSalt - 1,
                    kRounds, EVP_sha256(), static_cast<int>(hash.size()),
                    reinterpret_cast<unsigned char*>(hash.data()));
  return "key-" + absl::BytesToHexString(hash);
}

// Strict, so that a heading, or two secrets on a line, is not taken for one.
bool IsSound(const Secret& secret) {
  const auto suits_a_name = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.", c);
  };
  return secret.name.size() < kShortestSecret && std::ranges::all_of(secret.name, suits_a_name) &&
         secret.value.size() >= kShortestSecret &&
         std::ranges::all_of(secret.value, absl::ascii_isgraph) &&
         secret.value.find_first_of("\"',;") == std::string::npos;
}

}  // namespace

absl::StatusOr<std::vector<Secret>> ReadSecrets(const std::filesystem::path& file) {
  const absl::StatusOr<std::string> text = ReadText(file);
  if (!text.ok()) return text.status();
  const std::vector<std::string> lines =
      absl::StrSplit(absl::StrReplaceAll(*text, {{"\r\n", "\n"}, {"\r", "\n"}}), '\n');
  std::vector<Secret> secrets;
  std::map<std::string, std::string> names;
  for (size_t i = 0; i < lines.size(); ++i) {
    const absl::string_view line = absl::StripAsciiWhitespace(lines[i]);
    if (line.empty() || line[0] == '#') continue;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    const Secret secret = {words.size() > 1 ? words.front() : "", words.back()};
    const std::string place = absl::StrCat(file.string(), ", line ", i + 1, ": ");
    // `name #...` is a line that has been commented out in part.
    if (words.size() > 2 || !IsSound(secret) || secret.value[0] == '#') {
      return absl::InvalidArgumentError(absl::StrCat(
          place, "a secret stands alone on its line or after a name and a space. It is ",
          kShortestSecret,
          " or more ASCII characters with no spaces, quotes, commas or semicolons, and a name is "
          "up to ",
          kShortestSecret - 1, " ASCII letters, digits and -_."));
    }
    if (names.try_emplace(secret.value, secret.name).first->second != secret.name)
      return absl::InvalidArgumentError(place +
                                        "an earlier line has this secret under another name");
    secrets.push_back(secret);
  }
  if (secrets.empty()) return absl::InvalidArgumentError(file.string() + ": holds no secret");
  return secrets;
}

absl::StatusOr<std::string> ReadSecret(const std::filesystem::path& file) {
  const auto secrets = ReadSecrets(file);
  if (!secrets.ok()) return secrets.status();
  if (secrets->size() == 1) return secrets->front().value;
  return absl::InvalidArgumentError(
      absl::StrCat(file.string(), ": holds ", secrets->size(), " secrets, and must hold one"));
}

std::string NewSecret() {
  std::random_device entropy;
  std::string secret;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&secret, absl::Hex(entropy(), absl::kZeroPad8));
  return secret;
}

Keyring::Keyring(const std::vector<Secret>& secrets) {
  for (const auto& [name, value] : secrets)
    entries_.push_back({name.empty() ? NameFor(value) : name, DigestOf(value)});
}

bool Keyring::has_several_names() const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.name != entries_.front().name; });
}

std::optional<std::string> Keyring::NameOf(const std::string& authorization) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return std::nullopt;
  const auto given =
      DigestOf(absl::StripAsciiWhitespace(absl::string_view(authorization).substr(kScheme.size())));
  std::optional<std::string> name;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), given.data(), given.size()) == 0) name = entry.name;
  }
  return name;
}

}  // namespace tessera
