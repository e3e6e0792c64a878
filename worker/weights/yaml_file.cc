#include "worker/weights/yaml_file.h"

#include <yaml.h>

#include <algorithm>
#include <new>
#include <span>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

// Empty for a list or a mapping.
std::string ScalarOf(const yaml_node_t& node) {
  if (node.type != YAML_SCALAR_NODE) return "";
  return {reinterpret_cast<const char*>(node.data.scalar.value), node.data.scalar.length};
}

std::span<const yaml_node_pair_t> PairsOf(const yaml_node_t& node) {
  if (node.type != YAML_MAPPING_NODE) return {};
  return {node.data.mapping.pairs.start, node.data.mapping.pairs.top};
}

bool IsYamlNull(const yaml_node_t& node) {
  const std::string text = absl::AsciiStrToLower(ScalarOf(node));
  return node.type == YAML_SCALAR_NODE && (text.empty() || text == "~" || text == "null");
}

// One with no nodes at the end of the text.
std::shared_ptr<yaml_document_t> NextDocument(const std::filesystem::path& file,
                                              yaml_parser_t& parser) {
  yaml_document_t document;
  if (yaml_parser_load(&parser, &document) == 0) {
    if (parser.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    const std::string place = parser.error == YAML_READER_ERROR
                                  ? absl::StrCat("byte ", parser.problem_offset)
                                  : absl::StrCat("line ", parser.problem_mark.line + 1);
    throw ModelError(file, absl::StrCat("is not valid YAML at ", place, ": ", parser.problem));
  }
  return {new yaml_document_t(document), [](yaml_document_t* loaded) {
            yaml_document_delete(loaded);
            delete loaded;
          }};
}

}  // namespace

YamlFile::YamlFile(const std::filesystem::path& file) : file_(file) {
  const std::string bytes = ReadWhole(file);
  yaml_parser_t parser;
  if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
  const absl::Cleanup deleter = [&parser] { yaml_parser_delete(&parser); };
  yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(bytes.data()),
                               bytes.size());
  document_ = NextDocument(file, parser);
  const std::shared_ptr<yaml_document_t> second = NextDocument(file, parser);
  const yaml_node_t* more = yaml_document_get_root_node(second.get());
  if (more != nullptr && !IsYamlNull(*more)) throw ModelError(file, "holds two YAML documents");
}

std::optional<std::string> YamlFile::Text(const std::string& path) const {
  const yaml_node_t* node = Find(path);
  if (node == nullptr) return std::nullopt;
  if (node->type != YAML_SCALAR_NODE) throw ModelError(file_, path + " must be a single value");
  return ScalarOf(*node);
}

bool YamlFile::Mentions(const std::string& text) const {
  return std::any_of(document_->nodes.start, document_->nodes.top, [&](const yaml_node_t& node) {
    return absl::StrContains(absl::AsciiStrToLower(ScalarOf(node)), text);
  });
}

const yaml_node_t* YamlFile::Find(const std::string& path) const {
  const yaml_node_t* node = yaml_document_get_root_node(document_.get());
  const std::vector<std::string> keys = absl::StrSplit(path, '.');
  for (const std::string& key : keys) {
    if (node != nullptr) node = ValueOf(*node, key);
  }
  return node == nullptr || IsYamlNull(*node) ? nullptr : node;
}

const yaml_node_t* YamlFile::ValueOf(const yaml_node_t& mapping, const std::string& key) const {
  const yaml_node_t* value = nullptr;
  for (const yaml_node_pair_t& pair : PairsOf(mapping)) {
    const yaml_node_t& name = *yaml_document_get_node(document_.get(), pair.key);
    const auto refuse = [&](const std::string& cause) {
      return ModelError(file_, absl::StrCat("line ", name.start_mark.line + 1, ": ", cause));
    };
    if (ScalarOf(name) == "<<") throw refuse("merging with << is not implemented");
    if (ScalarOf(name) != key) continue;
    if (value != nullptr) throw refuse(key + " is given twice");
    value = yaml_document_get_node(document_.get(), pair.value);
  }
  return value;
}

}  // namespace tessera::weights
