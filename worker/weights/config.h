#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace tessera::weights {

// A JSON object from one of a model's files. A null value counts as absent, as it does in
// diffusers. Every fault is a ModelError that names the file and the key.
class Config {
 public:
  static Config Read(const std::filesystem::path& file);

  // `file` is only for errors.
  static Config Parse(const std::filesystem::path& file, std::string_view json_text);

  // A copy in which `key` has this value, given as JSON text.
  Config With(const std::string& key, const std::string& json_text) const;

  bool Has(const std::string& key) const;
  // For the few keys whose null does not mean their default.
  bool IsNull(const std::string& key) const;
  bool IsObject(const std::string& key) const;
  std::vector<std::string> Keys() const;
  // Equal for objects with equal values. It passes over the `ignored` keys, and those that
  // start with "_", which only say where a file came from.
  std::string Fingerprint(std::initializer_list<std::string_view> ignored = {}) const;
  Config Child(const std::string& key) const;
  // The objects in the list at `key`; none if it is absent.
  std::vector<Config> Children(const std::string& key) const;
  // The list at `key`, whose items are lists of texts, or texts that are split at their spaces.
  std::vector<std::vector<std::string>> WordLists(const std::string& key) const;

  // The list at `key`, whose items are a text and a number.
  std::vector<std::pair<std::string, double>> ScoredWords(const std::string& key) const;

  // T is bool, int64_t, double, std::string, or a vector of any but the first.
  template <typename T>
  T Get(const std::string& key) const;
  template <typename T>
  T Get(const std::string& key, T fallback) const {
    return Has(key) ? Get<T>(key) : std::move(fallback);
  }

  // A count or a width: at least 1, and small enough to multiply.
  int64_t Size(const std::string& key, int64_t fallback) const;
  // One size for each of `count` blocks, from a list of them or from one for all.
  std::vector<int64_t> Sizes(const std::string& key, size_t count, int64_t fallback) const;

  // For each block, a size for each of its `layers`, from what Sizes takes or lists within the
  // list. A block may have 0.
  std::vector<std::vector<int64_t>> NestedSizes(const std::string& key,
                                                const std::vector<int64_t>& layers,
                                                int64_t fallback) const;

  // One of `implemented`; the first of them if the key is absent.
  std::string Choice(const std::string& key, const std::vector<std::string>& implemented) const;
  // Refuses each key that is present with another value than the one given, as JSON text.
  void RequireIfPresent(std::initializer_list<std::pair<const char*, const char*>> values) const;
  // Throws, quoting the key and its value before `reason`.
  [[noreturn]] void Refuse(const std::string& key, const std::string& reason) const;

 private:
  Config(std::filesystem::path file, std::shared_ptr<const nlohmann::json> json)
      : file_(std::move(file)), json_(std::move(json)) {}

  const nlohmann::json& At(const std::string& key) const;

  std::filesystem::path file_;
  std::shared_ptr<const nlohmann::json> json_;
};

}  // namespace tessera::weights
