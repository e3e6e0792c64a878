#include "common/model_files/model_folder.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "common/base/text.h"
#include "common/model_files/folder_walk.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

bool IsPlainFile(const fs::path& path) {
  std::error_code none;
  return fs::is_regular_file(path, none);
}

bool IsCheckpointFile(const fs::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  const std::string stem = absl::AsciiStrToLower(file.stem().string());
  const bool is_part_of_a_model = stem.ends_with(".vae") || absl::StrContains(stem, "-of-000") ||
                                  stem.starts_with("diffusion_pytorch_model");
  // Firefox and aria2 create the file under its final name, and mark it as unfinished beside it.
  return (extension == ".safetensors" || extension == ".gguf") && !is_part_of_a_model &&
         IsPlainFile(file) && !IsPlainFile(file.string() + ".part") &&
         !IsPlainFile(file.string() + ".aria2");
}

// What has the first claim to the name of `stem`, a path with no extension.
std::optional<fs::path> ModelWithStem(const fs::path& stem) {
  if (IsModelFolder(stem)) return stem;
  for (const char* extension : {".safetensors", ".SAFETENSORS", ".gguf", ".GGUF"}) {
    fs::path file = stem.string() + extension;
    if (IsCheckpointFile(file)) return file;
  }
  return std::nullopt;
}

std::string SpellPathAsName(const std::string& path) {
  if (OneLine(path) == path) return path;
  std::string name;
  for (const char byte : path) {
    name += absl::ascii_isprint(byte) ? std::string(1, byte)
                                      : absl::StrFormat("%%%02X", static_cast<uint8_t>(byte));
  }
  return name;
}

// `relative` is a model's folder or checkpoint file.
FolderModel NameFolderModel(const fs::path& folder, const fs::path& relative) {
  const fs::path path = folder / relative;
  const fs::path stem = fs::path(relative).replace_extension();
  const bool has_stem = IsPlainFile(path) && ModelWithStem(folder / stem).value_or(path) == path &&
                        !IsCheckpointFile(folder / stem);
  return {SpellPathAsName(has_stem ? stem : relative), SpellPathAsName(relative), path};
}

// Whether a walk would look for models in the folder that `name` lies in, and by this path.
bool IsOnTheWalk(const fs::path& folder, const std::string& name) {
  if (folder.empty() || !IsNameInFolder(name)) return false;
  std::error_code none;
  const fs::path root = fs::canonical(folder, none);
  std::set<fs::path> entered = FoldersAbove(folder);
  fs::path inner = folder;
  for (const fs::path& part : fs::path(name).parent_path()) {
    inner /= part;
    const fs::path target = fs::canonical(inner, none);
    const bool is_alias =
        fs::is_symlink(inner, none) && std::ranges::mismatch(root, target).in1 == root.end();
    if (is_alias || !entered.insert(target).second || IsModelFolder(inner)) return false;
  }
  return true;
}

}  // namespace

bool IsModelFolder(const fs::path& path) {
  const auto has = [&](const char* file) { return IsPlainFile(path / file); };
  // A lone VAE or ControlNet has a config.json too, and so may a download of single files.
  return has("model_index.json") ||
         (has("config.json") && (has("model.safetensors") || has("model.safetensors.index.json") ||
                                 has("pytorch_model.bin") || has("vocab.json")));
}

std::vector<FolderModel> ListFolderModels(const fs::path& folder) {
  std::vector<FolderModel> models;
  std::set<std::string> names;
  WalkFolder(folder, [&](const std::string& subfolder, FolderEntries& entries) {
    std::erase_if(entries, [&](const fs::directory_entry& entry) {
      std::error_code none;
      if (!(entry.is_directory(none) ? IsModelFolder(entry) : IsCheckpointFile(entry)))
        return false;
      FolderModel model = NameFolderModel(folder, subfolder / entry.path().filename());
      if (names.contains(model.name)) model.name = model.file_name;
      if (names.insert(model.name).second) models.push_back(std::move(model));
      return true;
    });
  });
  return models;
}

std::optional<FolderModel> FindFolderModel(const fs::path& folder, const std::string& name) {
  if (IsOnTheWalk(folder, name)) {
    const fs::path path = folder / name;
    if (const auto found = IsCheckpointFile(path) ? path : ModelWithStem(path))
      return NameFolderModel(folder, fs::path(name).replace_filename(found->filename()));
  }
  for (const FolderModel& model : ListFolderModels(folder)) {
    if (model.name == name || model.file_name == name) return model;
  }
  return std::nullopt;
}

std::optional<std::string> FindPickledModel(const fs::path& folder, const std::string& name) {
  if (!IsOnTheWalk(folder, name)) return std::nullopt;
  for (const char* extension : {".ckpt", ".CKPT", ".pt", ".pth", ".bin"}) {
    std::string file = name.ends_with(extension) ? name : name + extension;
    if (IsPlainFile(folder / file)) return file;
  }
  return std::nullopt;
}

std::optional<fs::path> VaeBeside(const fs::path& model) {
  if (!IsPlainFile(model)) return std::nullopt;
  for (const char* extension :
       {".vae.safetensors", ".vae.SAFETENSORS", ".VAE.SAFETENSORS", ".vae.pt", ".vae.ckpt"}) {
    fs::path vae = fs::path(model).replace_extension(extension);
    if (IsPlainFile(vae)) return vae;
  }
  return std::nullopt;
}

}  // namespace tessera
