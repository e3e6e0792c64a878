#include "worker/training/data/image_folder.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "worker/training/data/user_files.h"
#include "worker/training/errors.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;
using weights::ModelError;

const std::set<std::string> kImageKinds = {".jfif", ".jpeg", ".jpg", ".png", ".webp"};
const std::set<std::string> kOtherImageKinds = {".avif", ".bmp", ".gif", ".heic",
                                                ".heif", ".jxl", ".tif", ".tiff"};

std::string KindOf(const fs::path& file) {
  return absl::AsciiStrToLower(file.extension().string());
}

// On one line, with single spaces, as the tokenizer reads it anyway.
std::string Tidied(const std::string& caption) {
  return absl::StrJoin(absl::StrSplit(caption, absl::ByAnyChar(" \t\n"), absl::SkipEmpty()), " ");
}

// Its caption is in a.png.txt or a.txt.
std::array<fs::path, 2> NamesOf(const fs::path& image) {
  return {image, fs::path(image).replace_extension()};
}

class FolderReader {
 public:
  ImageFolder Read(const fs::path& root, const std::optional<std::string>& fallback) {
    List(root);
    bool uses_fallback = false;
    for (const fs::path& file : files_) {
      if (KindOf(file) == ".txt") continue;
      for (const fs::path& name : NamesOf(file)) names_[LooseName(name)].insert(name);
    }
    for (const fs::path& file : files_) {
      if (KindOf(file) == ".txt") NoteText(file, fallback.has_value());
      const std::string name = absl::AsciiStrToLower(file.filename().string());
      if (name == "metadata.jsonl") NotingFaults([&] { ReadMetadata(file); });
      if (name == "metadata.csv" || name == "metadata.json" || name == "metadata.jsonl.txt") {
        unread_captions_.push_back(file.string() + " is not read: only a metadata.jsonl is");
      }
    }
    const bool is_metadata_whole = result_.faults.empty();
    for (const fs::path& file : files_) {
      if (kOtherImageKinds.contains(KindOf(file)) && !listed_.contains(file) &&
          !HasReadableCopy(file)) {
        result_.faults.push_back(file.string() +
                                 ": this kind of image cannot be read; save it as PNG, JPEG or "
                                 "WebP, or move it out of --data");
      }
      if (!kImageKinds.contains(KindOf(file)) && !listed_.contains(file)) continue;
      NotingFaults([&] {
        const media::Raster raster = ReadImageFile(file);
        const std::optional<std::string> own = CaptionOf(file);
        if (!own && !fallback && is_metadata_whole) {
          throw ModelError(file, "has no caption: write one in " + file.stem().string() +
                                     ".txt or in a metadata.jsonl, or give --caption");
        }
        const std::string caption = own.value_or(Tidied(fallback.value_or("")));
        uses_fallback = uses_fallback || !own;
        if (own == "") result_.warnings.push_back(file.string() + " has an empty caption");
        result_.images.push_back(
            {file, caption, raster.extent, std::hash<std::string>()(raster.pixels + caption)});
      });
    }
    for (const std::string& unread : unread_captions_) {
      if (uses_fallback) {
        result_.faults.push_back(unread + "; mend that, or move it away to use --caption");
      } else {
        result_.warnings.push_back(unread);
      }
    }
    return result_;
  }

 private:
  void NotingFaults(const std::function<void()>& work) try {
    work();
  } catch (const ModelError& error) {
    result_.faults.emplace_back(error.what());
  } catch (const fs::filesystem_error& error) {
    result_.faults.push_back(error.path1().string() + ": " + error.code().message());
  }

  void List(const fs::path& folder) {
    if (!visited_.insert(fs::canonical(folder)).second) return;  // Links may form a loop.
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder), {})) {
      if (entry.filename().string().starts_with('.')) continue;
      NotingFaults([&] {
        if (fs::is_directory(entry)) return List(entry);
        files_.insert(entry.lexically_normal());
      });
    }
  }

  // As a.heic has in a.jpg.
  bool HasReadableCopy(const fs::path& image) const {
    const fs::path stem = fs::path(image).replace_extension();
    const std::string start = stem.string() + ".";
    for (auto file = files_.lower_bound(start);
         file != files_.end() && file->string().starts_with(start); ++file) {
      if (!kImageKinds.contains(KindOf(*file))) continue;
      if (NamesOf(*file)[1] == stem || NamesOf(*file)[1] == image) return true;
    }
    return false;
  }

  // As a file has it, if only one does loosely.
  fs::path Respelled(const fs::path& name) const {
    const auto alike = names_.find(LooseName(name));
    return alike != names_.end() && alike->second.size() == 1 ? *alike->second.begin() : name;
  }

  void NoteText(const fs::path& file, bool has_fallback) {
    const fs::path stem = fs::path(file).replace_extension();
    const fs::path name = Respelled(stem);
    if (name == stem || !texts_.contains(name)) texts_[name] = file;
    // Without a fallback, its image is refused for having no caption.
    if (has_fallback && !names_.contains(LooseName(name)))
      unread_captions_.push_back(file.string() + " is not read: no image has its name");
  }

  void ReadMetadata(const fs::path& file) {
    int number = 0;
    for (const absl::string_view line : absl::StrSplit(ReadTextFile(file), '\n')) {
      const std::string place = absl::StrCat(file.string(), ", line ", ++number);
      if (absl::StripAsciiWhitespace(line).empty()) continue;
      NotingFaults([&] { ReadEntry(line, file.parent_path(), place); });
    }
  }

  void ReadEntry(absl::string_view line, const fs::path& folder, const std::string& place) {
    const auto entry = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto text_at = [&](std::initializer_list<const char*> keys) {
      for (const char* key : keys) {
        if (entry.contains(key) && entry[key].is_string()) return entry[key].get<std::string>();
      }
      throw ModelError(place,
                       R"(must be one JSON object like {"file_name": "a.png", "text": "..."})");
    };
    const std::string name = text_at({"file_name"});
    const std::string caption = Tidied(text_at({"text", "caption", "prompt"}));
    const fs::path image =
        Respelled((folder / absl::StrReplaceAll(name, {{"\\", "/"}})).lexically_normal());
    if (!files_.contains(image)) throw ModelError(place, "there is no " + name + " in --data");
    if (listed_.try_emplace(image, caption).first->second != caption) {
      throw ModelError(place, name + " has another caption already: keep one");
    }
  }

  std::optional<std::string> CaptionOf(const fs::path& image) const {
    std::optional<std::string> caption;
    if (listed_.contains(image)) caption = listed_.at(image);
    for (const fs::path& stem : NamesOf(image)) {
      if (!texts_.contains(stem)) continue;
      const std::string text = Tidied(ReadTextFile(texts_.at(stem)));
      if (caption && caption != text) {
        throw ModelError(texts_.at(stem),
                         image.filename().string() + " has another caption already: keep one");
      }
      caption = text;
    }
    return caption;
  }

  std::set<fs::path> visited_;
  std::set<fs::path> files_;
  std::map<std::string, std::set<fs::path>> names_;  // NamesOf all but texts, by LooseName.
  std::map<fs::path, fs::path> texts_;               // By their paths without the extension.
  std::map<fs::path, std::string> listed_;           // The captions from metadata, by image.
  std::vector<std::string> unread_captions_;         // A message for each such file.
  ImageFolder result_;
};

}  // namespace

ImageFolder ReadImageFolder(const fs::path& root, const std::optional<std::string>& fallback) {
  if (!fs::is_directory(root)) {
    return {.faults = {root.string() + ": is not a folder, and this model learns from images"}};
  }
  ImageFolder folder = FolderReader().Read(root, fallback);
  if (folder.images.empty() && folder.faults.empty()) {
    folder.faults.push_back(root.string() + ": holds no PNG, JPEG or WebP image");
  }
  return folder;
}

}  // namespace tessera::training
