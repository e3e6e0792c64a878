#include "worker/weights/weight_files.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/model_files/model_location.h"
#include "worker/weights/config.h"
#include "worker/weights/fp8_weights.h"
#include "worker/weights/gguf.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {
namespace {

namespace fs = std::filesystem;

bool IsPickle(const fs::path& file) {
  const fs::path extension = file.extension();
  return extension == ".bin" || extension == ".ckpt" || extension == ".pt" || extension == ".pth";
}

std::string PickleAdvice(const fs::path& to_convert) {
  return absl::StrCat("is a pickle, which can run code and is never opened: run `./run convert ",
                      ShellWord(to_convert), "`");
}

std::set<fs::path> ListFolder(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder, error)) files.insert(entry.path());
  if (error) throw ModelError(folder, error.message());
  return files;
}

// The variant, "" for the plain one, of which `file` is the weights or their index. Versions of
// diffusers differ on where in an index's name the variant goes.
std::optional<std::string> VariantOf(const fs::path& file, const std::string& stem) {
  std::vector<std::string> words = absl::StrSplit(file.filename().string(), '.');
  if (words.front() != stem) return std::nullopt;
  words.erase(words.begin());
  const auto is_complete = [](const std::vector<std::string>& rest) {
    const std::string suffix = absl::StrJoin(rest, ".");
    return suffix == "safetensors" || suffix == "safetensors.index.json";
  };
  if (is_complete(words)) return "";
  for (int64_t i = 0; i + 1 < std::ssize(words); ++i) {
    std::vector<std::string> rest = words;
    rest.erase(rest.begin() + i);
    const bool is_shard = words[i].find("-of-") != std::string::npos;
    if (!is_shard && is_complete(rest)) return words[i];
  }
  return std::nullopt;
}

WeightFiles OpenShards(const fs::path& index) {
  const Config shard_of = Config::Read(index).Child("weight_map");
  WeightFiles files = {.path = index};
  for (const std::string& name : shard_of.Keys()) {
    files.shards.insert(shard_of.Get<std::string>(name));
  }
  for (const std::string& shard : files.shards) {
    files.tensors.merge(OpenSafetensors(index.parent_path() / shard));
  }
  ResolveFp8Weights(files);
  return files;
}

[[noreturn]] void ExplainNoWeights(const fs::path& folder, const std::string& stem) {
  const std::set<fs::path> files = ListFolder(folder);
  if (const auto pickle = std::find_if(files.begin(), files.end(), IsPickle);
      pickle != files.end()) {
    // One command for all of a pipeline's components.
    const bool in_pipeline = IsListed(folder.parent_path() / "model_index.json");
    throw ModelError(*pickle, PickleAdvice(in_pipeline ? folder.parent_path() : folder));
  }
  for (const fs::path& file : files) {
    const std::string name = file.filename().string();
    if (name.starts_with(stem) && name.ends_with(".safetensors") &&
        name.find("-of-") != std::string::npos) {
      throw ModelError(file, "is a shard whose index is missing: download the model again");
    }
  }
  const std::optional<std::string> repository = CachedRepositoryOf(folder);
  throw ModelError(
      folder,
      absl::StrCat("has no ", stem, ".safetensors: ",
                   repository ? "run `./run fetch " + *repository + "`" : "download the weights",
                   ", or pass --random-weights to time the model without them"));
}

}  // namespace

WeightFiles WeightFiles::Open(const fs::path& file) {
  if (!IsPickle(file)) {
    WeightFiles files = {.path = file};
    if (absl::EqualsIgnoreCase(file.extension().string(), ".gguf")) {
      files.tensors = OpenGguf(file, &files.metadata);
    } else {
      files.tensors = OpenSafetensors(file, &files.metadata);
      ResolveFp8Weights(files);
    }
    return files;
  }
  InputFile::Open(file);  // A Git LFS pointer needs other advice.
  const fs::path converted = fs::path(file).replace_extension(".safetensors");
  throw ModelError(file,
                   absl::StrCat(PickleAdvice(file), ", then use ", converted.filename().string()));
}

WeightFiles WeightFiles::Find(const fs::path& folder, const std::string& stem, bool prefer_fp16) {
  std::map<std::string, fs::path> variants;
  // In this order a whole file comes before an index of the same variant.
  for (const fs::path& file : ListFolder(folder)) {
    if (const auto variant = VariantOf(file, stem)) variants.emplace(*variant, file);
  }
  if (variants.empty()) ExplainNoWeights(folder, stem);
  auto chosen = variants.find(prefer_fp16 ? "fp16" : "");
  if (chosen == variants.end()) chosen = variants.find(prefer_fp16 ? "" : "fp16");
  if (chosen == variants.end() && variants.size() == 1) chosen = variants.begin();
  if (chosen == variants.end()) {
    const auto name = [](std::string* out, const auto& variant) { *out += variant.first; };
    throw ModelError(folder, absl::StrCat("has the variants ", absl::StrJoin(variants, ", ", name),
                                          " but no ", stem, ".safetensors: keep only one of them"));
  }
  return chosen->second.extension() == ".json" ? OpenShards(chosen->second) : Open(chosen->second);
}

WeightFiles WeightFiles::Under(const std::string& prefix) const {
  WeightFiles part = {.path = path, .shards = shards};
  for (const auto& entry : tensors) {
    if (entry.first.starts_with(prefix)) part.tensors.insert(entry);
  }
  return part;
}

bool WeightFiles::HasUnder(const std::string& prefix) const {
  const auto first = tensors.lower_bound(prefix);
  return first != tensors.end() && first->first.starts_with(prefix);
}

int64_t WeightFiles::SizeOf(const std::string& key, int dim) const {
  const auto found = tensors.find(key);
  if (found == tensors.end()) throw ModelError(path, "the weight " + key + " is missing");
  const at::Tensor& tensor = found->second;
  if (tensor.dim() <= dim || tensor.numel() == 0)
    throw ModelError(path, c10::str(key, " cannot have the shape ", tensor.sizes()));
  return tensor.size(dim);
}

std::string ShellWord(const fs::path& path) {
  // Absolute, since ./run may lie elsewhere than where the server was started.
  std::string word = fs::absolute(path.empty() ? "." : path).string();
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (std::all_of(word.begin(), word.end(), is_plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

}  // namespace tessera::weights
