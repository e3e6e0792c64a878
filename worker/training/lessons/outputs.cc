#include "worker/training/lessons/outputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <string>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "common/files.h"
#include "worker/training/errors.h"
#include "worker/weights/mapped_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;

// transformers wants "format".
const std::map<std::string, std::string> kOwnLoraMark = {{"format", "pt"},
                                                         {"trainer", "tessera-train"}};

bool IsOwnLora(const fs::path& file) try {
  std::map<std::string, std::string> metadata;
  weights::MapSafetensors(file, &metadata);
  return metadata == kOwnLoraMark;
} catch (const weights::ModelError&) {
  return false;
}

bool LiesIn(const fs::path& inner, const fs::path& outer) {
  const auto whole = [](const fs::path& path) {
    return (fs::weakly_canonical(fs::absolute(path)) / "").string();
  };
  return whole(inner).starts_with(whole(outer));
}

void CheckOut(const fs::path& out, bool is_lora) {
  const std::string flag = "--out " + out.string() + ": ";
  if (is_lora != (out.extension() == ".safetensors")) {
    Fail(flag, is_lora ? "a LoRA's name must end in .safetensors"
                       : "without --lora-rank the result is a model folder, not a file");
  }
  if (out.filename() == "." || out.filename() == "..") Fail(flag, "must name a new folder");
  if (!weights::IsListed(out)) return;
  if (is_lora && !IsOwnLora(out)) {
    Fail(flag, "is there already, and is no LoRA that tessera-train wrote; choose another name");
  }
  if (!is_lora && !(fs::is_directory(fs::symlink_status(out)) && fs::is_empty(out))) {
    Fail(flag, "is there already, and a model is never overwritten; choose another name");
  }
}

// diffusers looks for one variant in all of a model's folders, and the new weights have none. A
// shard keeps the name that its index knows.
std::string PlainName(const fs::path& file) {
  const std::string name = file.filename();
  const std::string plain = absl::StrReplaceAll(name, {{".fp16.", "."}});
  return absl::StrContains(name, "-of-") || fs::exists(file.parent_path() / plain) ? name : plain;
}

}  // namespace

void PrepareOutputs(const Options& options) {
  if (!options.out.empty()) CheckOut(options.out, options.lora.rank > 0);
  if (!options.out.empty() && !options.checkpoint.empty() &&
      LiesIn(options.checkpoint, options.out)) {
    Fail("--checkpoint ", options.checkpoint.string(), ": must lie outside --out");
  }
  for (const fs::path& path : {options.out, options.checkpoint}) {
    if (path.empty()) continue;
    std::error_code told_below;
    fs::create_directories(path.parent_path(), told_below);
    fs::remove(Require(MakeNewFolder(weights::DraftOf(path)), path.string() + ": "));
  }
}

void WriteLora(const fs::path& file, const weights::TensorMap& factors) {
  weights::WriteSafetensors(file, factors, kOwnLoraMark);
}

void WriteFolder(const fs::path& folder, const std::function<void(const fs::path&)>& fill) {
  const fs::path draft = weights::DraftOf(folder);
  fs::remove_all(draft);
  fs::create_directory(draft);
  fill(draft);
  for (const auto& entry : fs::recursive_directory_iterator(draft)) {
    const int file = open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
    fsync(file);
    close(file);
  }
  std::error_code error;
  fs::rename(draft, folder, error);
  if (error) {
    Fail("--out ", folder.string(), ": ", error.message(), "; the model is in ", draft.string());
  }
}

void CopyModelFiles(const fs::path& from, const fs::path& to, bool with_weights) {
  fs::create_directory(to);
  for (const auto& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    // An index of shards is one of the weights' files.
    const bool is_weights = absl::StrContains(name.string(), ".safetensors");
    const bool is_text = (name.extension() == ".json" || name.extension() == ".txt") &&
                         !absl::StrContains(name.string(), ".index.");
    if (entry.is_regular_file() && (is_weights ? with_weights : is_text)) {
      fs::copy_file(entry, to / PlainName(entry));
    }
  }
}

void WriteModelWeights(const fs::path& file, const weights::TensorMap& tensors) {
  weights::WriteSafetensors(file, tensors, {{"format", "pt"}});
}

}  // namespace tessera::training
