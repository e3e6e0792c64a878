#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

struct yaml_document_s;
struct yaml_node_s;

namespace tessera::weights {

// One of a model's files that holds a YAML document. A path is keys joined by dots, such as
// "model.params.timesteps". Every fault is a ModelError.
class YamlFile {
 public:
  explicit YamlFile(const std::filesystem::path& file);

  // A null value counts as absent.
  bool Has(const std::string& path) const { return Find(path) != nullptr; }
  // As it is spelled, less any quotes. Throws if it is a list or a mapping.
  std::optional<std::string> Text(const std::string& path) const;
  // Whether any key or value has this in it, in any case. `text` is in lower case.
  bool Mentions(const std::string& text) const;

 private:
  const yaml_node_s* Find(const std::string& path) const;
  const yaml_node_s* ValueOf(const yaml_node_s& mapping, const std::string& key) const;

  std::filesystem::path file_;
  std::shared_ptr<yaml_document_s> document_;
};

}  // namespace tessera::weights
