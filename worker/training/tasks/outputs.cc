#include "worker/training/tasks/outputs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <fstream>
#include <map>
#include <string>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "common/base/files.h"
#include "worker/training/errors.h"
#include "worker/weights/input_file.h"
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
  weights::OpenSafetensors(file, &metadata);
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

bool IsMountPoint(const fs::path& path) {
  struct statx status = {};
  return statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

void CheckOut(const Options& options) {
  const fs::path& out = options.out;
  const bool is_lora = options.lora.rank > 0;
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
  if (is_lora && !options.overwrite) {
    Fail(flag, "is there already; choose another name, or give --overwrite");
  }
  if (!is_lora && !(fs::is_directory(fs::symlink_status(out)) && fs::is_empty(out))) {
    Fail(flag, "is there already, and a model is never overwritten; choose another name");
  }
  if (IsMountPoint(out)) {
    Fail(flag, "is a mount point, which cannot be replaced; give a name inside a mounted folder");
  }
}

// diffusers looks for one variant in all of a model's folders, and the new weights have none. A
// shard keeps the name that its index knows.
std::string PlainName(const fs::path& file) {
  const std::string name = file.filename();
  const std::string plain = absl::StrReplaceAll(name, {{".fp16.", "."}});
  return absl::StrContains(name, "-of-") || fs::exists(file.parent_path() / plain) ? name : plain;
}

// Not fs::copy_file, whose errors do not tell which of the two files is at fault.
void CopyModelFile(const fs::path& from, const fs::path& to) {
  weights::DraftFile draft(to);
  std::string block(size_t{1} << 20, '\0');
  for (std::ifstream source(from, std::ios::binary); !source.eof();) {
    if (!source.read(block.data(), std::ssize(block)) && !source.eof()) {
      Fail(from.string(), ": cannot be read: ", std::generic_category().message(errno));
    }
    draft.Append({block.data(), static_cast<size_t>(source.gcount())});
  }
  draft.Commit();
}

}  // namespace

void PrepareOutputs(const Options& options) {
  if (!options.out.empty()) CheckOut(options);
  if (!options.out.empty() && options.is_checkpoint_named &&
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

void WriteLora(const Options& options, const weights::TensorMap& factors) try {
  CheckOut(options);  // It may have appeared during the run.
  weights::WriteSafetensors(options.out, factors, kOwnLoraMark);
} catch (const weights::WriteError& error) {
  Fail("--out ", error.what());
}

void WriteFolder(const fs::path& folder, const FileCopies& copies,
                 const std::function<void(const fs::path&)>& fill) try {
  const fs::path draft = weights::DraftOf(folder);
  std::error_code error;
  const auto make = [&](const fs::path& inner) {
    fs::create_directories(inner, error);
    if (error) throw weights::WriteError(inner, error.message());
  };
  fs::remove_all(draft);
  absl::Cleanup remover = [&] { fs::remove_all(draft, error); };
  make(draft);
  for (const auto& [name, source] : copies) {
    make((draft / name).parent_path());
    CopyModelFile(source, draft / name);
  }
  fill(draft);
  weights::SyncFolder(draft);
  std::move(remover).Cancel();
  fs::rename(draft, folder, error);
  if (error) {
    Fail("--out ", folder.string(), ": ", error.message(), "; the model is in ", draft.string());
  }
  weights::SyncFolder(folder.parent_path());
} catch (const weights::WriteError& error) {
  Fail("--out ", folder.string(), ": cannot be written: ", error.cause());
}

FileCopies ModelFilesIn(const fs::path& model, const fs::path& part, bool with_weights) {
  FileCopies copies;
  for (const auto& entry : fs::directory_iterator(model / part)) {
    const fs::path name = entry.path().filename();
    // An index of shards is one of the weights' files.
    const bool is_weights = absl::StrContains(name.string(), ".safetensors");
    const bool is_text = (name.extension() == ".json" || name.extension() == ".txt") &&
                         !absl::StrContains(name.string(), ".index.");
    if (entry.is_regular_file() && (is_weights ? with_weights : is_text)) {
      copies[part / PlainName(entry)] = entry;
    }
  }
  return copies;
}

void WriteModelText(const fs::path& file, const std::string& text) {
  weights::DraftFile draft(file);
  draft.Append(text);
  draft.Commit();
}

void WriteModelWeights(const fs::path& file, const weights::TensorMap& tensors) {
  weights::WriteSafetensors(file, tensors, {{"format", "pt"}});
}

}  // namespace tessera::training
