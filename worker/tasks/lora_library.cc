#include "worker/tasks/lora_library.h"

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"
#include "worker/weights/input_file.h"

namespace tessera::tasks {
namespace {

namespace fs = std::filesystem;

// One for SDXL may be some hundred megabytes: a file's in the host's memory, a stack's on the
// device.
constexpr size_t kRecentFiles = 16;
constexpr size_t kFilesWithHeld = 64;
constexpr size_t kRecentStacks = 4;

absl::Status BeingWritten(const std::string& name) {
  return absl::AbortedError(absl::StrCat(
      "lora ", name, ": its file is being written; send the request again once it is closed"));
}

// Of all that a LoRA is read from.
weights::FileStamp StampOfLora(const fs::path& file) {
  weights::FileStamp own = weights::FileStamp::Of(file);
  if (file.filename() != weights::kPeftFile) return own;
  const auto beside = weights::FileStamp::Of(file.parent_path() / "adapter_config.json");
  return {own.text + "/" + beside.text, own.is_settled && beside.is_settled};
}

}  // namespace

fs::path LoraLibrary::FileOf(const std::string& name) const {
  std::error_code none;
  for (const char* file : {"pytorch_lora_weights.safetensors", weights::kPeftFile}) {
    if (fs::exists(folder_ / name / file, none)) return folder_ / name / file;
  }
  return folder_ / (name + ".safetensors");
}

std::vector<std::string> LoraLibrary::Names() const {
  std::set<std::string> names;
  std::error_code none;
  for (fs::directory_iterator entry(folder_, none), end; entry != end; entry.increment(none)) {
    const fs::path& path = entry->path();
    const std::string name = path.extension() == ".safetensors" ? path.stem() : path.filename();
    if (!name.starts_with('.') && fs::exists(FileOf(name), none)) names.insert(name);
  }
  return {names.begin(), names.end()};
}

fs::path LoraLibrary::Find(const std::string& name) const {
  std::error_code none;
  if (fs::exists(FileOf(name), none)) return FileOf(name);
  std::vector<std::string> alike = Names();
  std::erase_if(alike,
                [&](const std::string& other) { return LooseName(other) != LooseName(name); });
  return FileOf(alike.size() == 1 ? alike[0] : name);
}

absl::StatusOr<const weights::Lora*> LoraLibrary::Latest(const std::string& name) {
  const fs::path path = Find(name);
  if (std::error_code none; !fs::is_regular_file(path, none)) {
    constexpr size_t kListedBytes = 300;  // A status travels in a header.
    return absl::InvalidArgumentError(
        absl::StrCat("lora ", name, ": there is none of that name; there are: ",
                     absl::StrJoin(Names(), ", ").substr(0, kListedBytes)));
  }
  const weights::FileStamp stamp = StampOfLora(path);
  const auto known = std::ranges::find_if(
      files_, [&](const File& file) { return file.path == path && file.stamp == stamp.text; });
  if (known != files_.end()) {
    files_.splice(files_.begin(), files_, known);
    return &known->lora;
  }
  const auto has_changed = [&] { return StampOfLora(path).text != stamp.text; };
  File file = {.path = path};
  try {
    file.lora = targets_.Read(path);
  } catch (const std::runtime_error& error) {  // A ModelError, or the file system's.
    if (weights::HasWriter(path) || has_changed()) return BeingWritten(name);
    constexpr size_t kQuotedBytes = 600;
    const std::string cause = absl::StrReplaceAll(error.what(), {{(folder_ / "").string(), ""}});
    return absl::InvalidArgumentError("lora " + cause.substr(0, kQuotedBytes));
  }
  if (weights::HasWriter(path)) return BeingWritten(name);
  if (stamp.is_settled && !has_changed()) file.stamp = stamp.text;
  files_.remove_if(
      [&](const File& old) { return old.path == path && old.lora.digest == file.lora.digest; });
  files_.push_front(std::move(file));
  Evict();
  return &files_.front().lora;
}

absl::StatusOr<const weights::Lora*> LoraLibrary::Exactly(const LoraVersion& version) {
  const auto known = std::ranges::find_if(
      files_, [&](const File& file) { return file.lora.digest == version.digest; });
  if (known != files_.end()) {
    files_.splice(files_.begin(), files_, known);
    return &known->lora;
  }
  absl::StatusOr<const weights::Lora*> latest = Latest(version.name);
  if (latest.ok() && (*latest)->digest == version.digest) return latest;
  return absl::AbortedError(
      absl::StrCat("lora ", version.name,
                   ": its file was replaced or removed while this request ran, and the version "
                   "that it began with is lost; send the request again"));
}

void LoraLibrary::Evict() {
  if (files_.size() <= kRecentFiles) return;
  std::set<uint64_t> held;
  for (const auto& [request, versions] : holds_) {
    for (const LoraVersion& version : versions) held.insert(version.digest);
  }
  size_t kept = 0;
  for (auto file = files_.begin(); file != files_.end();) {
    const bool stays = kept < (held.contains(file->lora.digest) ? kFilesWithHeld : kRecentFiles);
    kept += stays ? 1 : 0;
    file = stays ? std::next(file) : files_.erase(file);
  }
}

void LoraLibrary::Hold(const LoraHold& hold) {
  if (hold.versions.empty()) {
    holds_.erase(hold.request);
    return Evict();
  }
  holds_[hold.request] = hold.versions;
  // One that is lost matters only if a job needs it here, and Stack then says so.
  for (const LoraVersion& version : hold.versions) Exactly(version).IgnoreError();
}

void LoraLibrary::Preload(const std::vector<std::string>& /*names*/) {}

void LoraLibrary::Keep(const LoraStack& stack) {
  stacks_.remove_if([&](const LoraStack& kept) { return kept.digest == stack.digest; });
  stacks_.push_front(stack);
  if (stacks_.size() > kRecentStacks) stacks_.pop_back();
}

absl::StatusOr<LoraStack> LoraLibrary::Stack(
    const google::protobuf::RepeatedPtrField<v1::Lora>& uses, const LoraHold& hold) {
  const auto held = holds_.find(hold.request);
  const std::vector<LoraVersion>& wanted =
      hold.versions.empty() && held != holds_.end() ? held->second : hold.versions;
  LoraStack stack;
  std::vector<uint64_t> contents;
  for (int i = 0; i < uses.size(); ++i) {
    const std::string& name = uses[i].name();
    const float scale = uses[i].scale();
    const absl::StatusOr<const weights::Lora*> lora =
        wanted.empty() ? Latest(name) : Exactly(wanted.at(i));
    if (!lora.ok()) return lora.status();
    stack.versions.push_back({name, (*lora)->digest});
    contents.insert(contents.end(), {(*lora)->digest, std::bit_cast<uint32_t>(scale)});
    // This shares the factors. Nothing goes to the device before an adapter is used.
    for (const auto& [component, layers] : (*lora)->components) {
      stack.adapters.try_emplace(component, std::make_shared<nn::Adapter>())
          .first->second->Add(layers, scale);
    }
  }
  stack.digest = static_cast<int64_t>(weights::JoinDigests(contents) | 1);
  const auto kept = std::ranges::find(stacks_, stack.digest, &LoraStack::digest);
  if (kept != stacks_.end()) stack.adapters = kept->adapters;
  return stack;
}

}  // namespace tessera::tasks
