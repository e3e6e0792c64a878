#include "common/model_files/model_fingerprint.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/model_files/image_encoder_location.h"
#include "common/model_files/model_location.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

// The whole of a file up to 4 MiB, and as much of a larger one, evenly spread.
std::string Sample(const fs::path& file) {
  constexpr int64_t kPieces = 256;
  constexpr int64_t kPieceBytes = int64_t{16} << 10;
  const auto size = static_cast<int64_t>(fs::file_size(file));
  std::ifstream stream(file, std::ios::binary);
  std::string sample = absl::StrCat(size, "\n");
  for (int64_t at = 0; at < size; at += std::max(kPieceBytes, size / kPieces)) {
    std::string piece(std::min(kPieceBytes, size - at), '\0');
    if (!stream.seekg(at).read(piece.data(), std::ssize(piece))) {
      throw fs::filesystem_error("", file, std::error_code(errno, std::generic_category()));
    }
    sample += piece;
  }
  return sample;
}

// Relative to it.
std::set<fs::path> ModelFilesIn(const fs::path& folder) {
  // Beside the components there may be licences and checkpoints that are never read.
  const std::set<fs::path> extensions = {".json", ".model", ".safetensors", ".txt"};
  const bool is_flat = fs::exists(folder / "config.json");
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with('.')) continue;
    if (name.extension() == ".json" || name == "merges.txt" ||
        (is_flat && name.extension() == ".safetensors")) {
      files.insert(name);
    }
    if (!entry.is_directory() || name == "lost+found") continue;
    for (const auto& inner : fs::directory_iterator(entry)) {
      const fs::path file = inner.path().filename();
      if (extensions.contains(file.extension()) && !file.string().starts_with('.')) {
        files.insert(name / file);
      }
    }
  }
  return files;
}

std::string SampleFolder(const fs::path& folder) {
  std::string samples;
  for (const fs::path& file : ModelFilesIn(folder))
    absl::StrAppend(&samples, file.string(), Sample(folder / file));
  return samples;
}

std::string StampOfFile(const fs::path& file) {
  struct stat status = {};
  stat(file.c_str(), &status);  // A missing file has zeros.
  return absl::StrCat(file.string(), " ", status.st_ino, " ", status.st_size, " ",
                      status.st_ctim.tv_sec, " ", status.st_ctim.tv_nsec, "\n");
}

absl::Status Unreadable(const fs::filesystem_error& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", error.path1().string(), ": ", error.code().message()));
}

}  // namespace

absl::StatusOr<std::string> ModelFingerprint(const fs::path& model) try {
  return ShortDigest(fs::is_regular_file(model) ? Sample(model) : SampleFolder(model));
} catch (const fs::filesystem_error& error) {
  return Unreadable(error);
}

std::string ModelStamp(const ModelFiles& files) try {
  const fs::path model = LocateModel(files.model).value_or(files.model);
  std::string stamps;
  if (fs::is_directory(model)) {
    for (const fs::path& file : ModelFilesIn(model)) stamps += StampOfFile(model / file);
  } else {
    stamps = StampOfFile(model) + StampOfFile(YamlBeside(model).value_or(""));
  }
  return ShortDigest(stamps + StampOfFile(files.vae));
} catch (const fs::filesystem_error& error) {
  return ShortDigest(error.what());
}

absl::StatusOr<std::string> ModelManifest(const ModelFiles& files) try {
  std::vector<std::pair<std::string, std::string>> parts = {
      {"--model", files.model},
      {"--model-config", files.model_config},
      {"--vae", files.vae},
      {"--refiner", files.refiner},
      {"--ip-adapter", files.ip_adapter},
      {"--image-encoder", files.image_encoder}};
  if (const auto yaml = YamlBeside(files.model))
    parts.emplace_back("the YAML beside --model", yaml->string());
  if (const auto yaml = YamlBeside(files.refiner))
    parts.emplace_back("the YAML beside --refiner", yaml->string());
  // A worker has better words for its absence.
  if (const fs::path beside = ImageEncoderBeside(files.ip_adapter);
      !files.ip_adapter.empty() && files.image_encoder.empty() && fs::is_directory(beside)) {
    parts.emplace_back("--image-encoder", beside.string());
  }
  for (const auto& [name, location] : files.controlnets)
    parts.emplace_back("--controlnet " + name, location);
  std::string manifest = files.lora_dir.empty() ? "" : "--lora-dir\n";
  for (const auto& [name, location] : files.other_models)
    absl::StrAppend(&manifest, "--model ", name, "\n");
  // The default's name hides a model of the folder that has it too.
  if (!files.model_dir.empty())
    absl::StrAppend(&manifest, "--model-dir\nthe name of --model\t", files.DisplayName(), "\n");
  const auto add = [&](const std::string& name, const fs::path& file) {
    absl::StrAppend(&manifest, OneLine(name), "\t", ShortDigest(Sample(file)), "\n");
  };
  for (const auto& [flag, location] : parts) {
    if (location.empty()) continue;
    const absl::StatusOr<fs::path> path = LocateModel(location);
    if (!path.ok()) return path.status();
    if (fs::is_regular_file(*path)) {
      add(flag, *path);
      continue;
    }
    for (const fs::path& file : ModelFilesIn(*path))
      add(absl::StrCat(file.string(), " of ", flag), *path / file);
  }
  return manifest;
} catch (const fs::filesystem_error& error) {
  return Unreadable(error);
}

std::string FirstDifference(const std::string& manifest, const std::string& other) {
  const std::set<std::string> lines = absl::StrSplit(manifest, '\n', absl::SkipEmpty());
  const std::set<std::string> others = absl::StrSplit(other, '\n', absl::SkipEmpty());
  std::vector<std::string> lone;
  std::ranges::set_symmetric_difference(lines, others, std::back_inserter(lone));
  return lone.empty() ? "" : lone[0].substr(0, lone[0].find('\t'));
}

}  // namespace tessera
