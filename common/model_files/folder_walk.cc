#include "common/model_files/folder_walk.h"

#include <deque>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"

namespace tessera {

namespace fs = std::filesystem;

bool IsNameInFolder(const std::string& name) {
  constexpr size_t kLongestName = 512;
  if (name.size() > kLongestName || OneLine(name) != name) return false;
  const std::string path = "/" + absl::StrReplaceAll(name, {{"\\", "/"}}) + "/";
  const bool has_drive = absl::ascii_isalpha(path[1]) && path.compare(2, 2, ":/") == 0;
  return !has_drive && !absl::StrContains(path, "//") && !absl::StrContains(path, "/.");
}

std::set<fs::path> FoldersAbove(const fs::path& root) {
  std::error_code none;
  std::set<fs::path> above;
  for (fs::path inner = fs::canonical(root, none); inner.has_relative_path();) {
    inner = inner.parent_path();
    above.insert(inner);
  }
  return above;
}

void WalkFolder(const fs::path& root,
                const std::function<void(const std::string& subfolder, FolderEntries&)>& visit) {
  if (root.empty()) return;
  std::error_code none;
  std::set<fs::path> entered = FoldersAbove(root);
  // Links wait at the back, so that a folder is first reached by its own path.
  for (std::deque<std::string> pending = {""}; !pending.empty();) {
    const fs::path subfolder = std::move(pending.front());
    pending.pop_front();
    const fs::path folder = root / subfolder;
    if (!entered.insert(fs::canonical(folder, none)).second) continue;
    FolderEntries entries;
    for (fs::directory_iterator entry(folder, none), end; entry != end; entry.increment(none)) {
      if (IsNameInFolder(OneLine(subfolder / entry->path().filename()))) entries.insert(*entry);
    }
    visit(subfolder, entries);
    for (const fs::directory_entry& entry : entries) {
      if (!entry.is_directory(none)) continue;
      pending.insert(entry.is_symlink(none) ? pending.end() : pending.begin(),
                     subfolder / entry.path().filename());
    }
  }
}

std::string SomeNames(const std::vector<std::string>& names) {
  constexpr size_t kListedBytes = 300;
  const std::string all = absl::StrJoin(names, ", ");
  return all.size() <= kListedBytes ? all : AsUtf8(all.substr(0, kListedBytes)) + "...";
}

}  // namespace tessera
