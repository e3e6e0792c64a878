// How models lie in --model-dir: as NAME.safetensors or NAME.gguf, or as a folder NAME that
// diffusers or transformers has saved. NAME may have subfolders, as in "sdxl/ink". Links are
// followed, and what begins with a dot is hidden. Where several would have one NAME, they take it
// in the order folder, .safetensors, .gguf, and the others keep their extensions.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

struct FolderModel {
  std::string name;       // One line of UTF-8: in a path that is not, bytes are spelled as in %E9.
  std::string file_name;  // The same with its extension, which also finds it.
  std::filesystem::path path;
};

bool IsModelFolder(const std::filesystem::path& path);

// In no order.
std::vector<FolderModel> ListFolderModels(const std::filesystem::path& folder);

// It reads no directory for a model whose path is UTF-8, with an extension all in one case.
std::optional<FolderModel> FindFolderModel(const std::filesystem::path& folder,
                                           const std::string& name);

// The file name of the pickled checkpoint that `name` would mean, were those ever opened.
std::optional<std::string> FindPickledModel(const std::filesystem::path& folder,
                                            const std::string& name);

// NAME.vae.safetensors, or else such a pickle, which web UIs decode NAME.safetensors with.
std::optional<std::filesystem::path> VaeBeside(const std::filesystem::path& model);

}  // namespace tessera
