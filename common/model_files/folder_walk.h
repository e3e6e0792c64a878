// What the folders have in common whose files requests name: --lora-dir and --model-dir.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace tessera {

// Whether this is one line of UTF-8 that can neither lead out of a folder nor to what is hidden.
bool IsNameInFolder(const std::string& name);

// The canonical paths of the folders that hold `root`. A link to one of them would lead back to
// `root` by way of all its neighbours, and is not followed.
std::set<std::filesystem::path> FoldersAbove(const std::filesystem::path& root);

using FolderEntries = std::set<std::filesystem::directory_entry>;  // In one order on every host.

// Visits `root`, as "", and each folder below it once: by its own path if links give it several.
// The entries lack what is hidden or cannot be read. One that `visit` erases is not entered.
void WalkFolder(const std::filesystem::path& root,
                const std::function<void(const std::string& subfolder, FolderEntries&)>& visit);

// As many as fit a status, which travels in a header.
std::string SomeNames(const std::vector<std::string>& names);

}  // namespace tessera
