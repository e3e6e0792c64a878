#include "worker/tasks/lora_library.h"

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"
#include "common/model_files/lora_folder.h"
#include "worker/weights/input_file.h"

namespace tessera::tasks {
namespace {

namespace fs = std::filesystem;

// One for SDXL may be some hundred megabytes: a file's in the host's memory, a stack's on the
// device.
constexpr size_t kRecentFiles = 16;
constexpr size_t kFilesWithHeld = 64;
constexpr size_t kRecentStacks = 4;
// A set has some bytes for every scale that it has met, so in the end it must start anew.
constexpr int64_t kMostRescalings = 100'000;

absl::Status BeingWritten(const std::string& name) {
  return absl::AbortedError(absl::StrCat(
      "lora ", name, ": its file is being written; send the request again once it is closed"));
}

// Of all that a LoRA is read from.
weights::FileStamp StampOfLora(const fs::path& file) {
  weights::FileStamp own = weights::FileStamp::Of(file);
  const std::optional<fs::path> config = PeftConfigOf(file);
  if (!config) return own;
  const auto beside = weights::FileStamp::Of(*config);
  return {own.text + "/" + beside.text, own.is_settled && beside.is_settled};
}

}  // namespace

LoraLibrary::LoraPtr LoraLibrary::Take(uint64_t digest) {
  const std::lock_guard lock(mutex_);
  const auto known =
      std::ranges::find_if(files_, [&](const File& file) { return file.lora->digest == digest; });
  if (known == files_.end()) return nullptr;
  files_.splice(files_.begin(), files_, known);
  known->is_awaited = false;
  return known->lora;
}

absl::StatusOr<LoraLibrary::LoraPtr> LoraLibrary::Read(const std::string& name,
                                                       const fs::path& path, bool is_awaited) {
  const weights::FileStamp stamp = StampOfLora(path);
  {
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find_if(
        files_, [&](const File& file) { return file.path == path && file.stamp == stamp.text; });
    if (known != files_.end()) {
      files_.splice(files_.begin(), files_, known);
      known->is_awaited = is_awaited;
      return known->lora;
    }
  }
  if (weights::HasWriter(path)) return BeingWritten(name);
  const auto has_changed = [&] { return StampOfLora(path).text != stamp.text; };
  File file = {.path = path, .is_awaited = is_awaited};
  try {
    file.lora = std::make_shared<weights::Lora>(targets_.Read(path));
  } catch (const std::runtime_error& error) {  // A ModelError, or the file system's.
    if (weights::HasWriter(path) || has_changed()) return BeingWritten(name);
    constexpr size_t kQuotedBytes = 600;
    const std::string cause = absl::StrReplaceAll(error.what(), {{(folder_ / "").string(), ""}});
    return absl::InvalidArgumentError("lora " + AsUtf8(cause.substr(0, kQuotedBytes)));
  }
  if (weights::HasWriter(path)) return BeingWritten(name);
  if (stamp.is_settled && !has_changed()) file.stamp = stamp.text;

  const std::lock_guard lock(mutex_);
  const auto same = std::ranges::find_if(files_, [&](const File& old) {
    return old.path == path && old.lora->digest == file.lora->digest;
  });
  if (same != files_.end()) {
    file.lora = same->lora;  // Which adapters may be holding.
    files_.erase(same);
  }
  files_.push_front(file);
  Evict();
  return file.lora;
}

void LoraLibrary::Preload(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::optional<Finding> finding;
    if (const absl::StatusOr<fs::path> path = FindLora(folder_, name); path.ok()) {
      finding = Finding{name, *path, StampOfLora(*path).text};
      const absl::StatusOr<LoraPtr> lora = Read(name, *path, /*is_awaited=*/true);
      if (lora.ok()) {
        finding->digest = (*lora)->digest;
      } else if (absl::IsAborted(lora.status())) {
        finding.reset();  // Its writer may close it without moving the stamp.
      } else {
        finding->digest = lora.status();
      }
    }
    const std::lock_guard lock(mutex_);
    findings_.remove_if([&](const Finding& old) { return old.name == name; });
    if (finding) findings_.push_front(*std::move(finding));
    if (findings_.size() > kFilesWithHeld) findings_.pop_back();
  }
}

absl::StatusOr<LoraLibrary::LoraPtr> LoraLibrary::Latest(const std::string& name) {
  std::optional<Finding> finding;
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(findings_, name, &Finding::name);
    if (found != findings_.end()) finding = *found;
  }
  // A write that left the stamp as it was came after Preload, and so after the request.
  if (finding && StampOfLora(finding->path).text == finding->stamp) {
    if (!finding->digest.ok()) return finding->digest.status();
    if (LoraPtr lora = Take(*finding->digest)) return lora;
  }
  const absl::StatusOr<fs::path> path = FindLora(folder_, name);
  if (!path.ok()) return path.status();
  return Read(name, *path);
}

absl::StatusOr<LoraLibrary::LoraPtr> LoraLibrary::Exactly(const LoraVersion& version) {
  if (LoraPtr known = Take(version.digest)) return known;
  if (const absl::StatusOr<fs::path> path = FindLora(folder_, version.name); path.ok()) {
    absl::StatusOr<LoraPtr> latest = Read(version.name, *path);
    if (latest.ok() && (*latest)->digest == version.digest) return latest;
  }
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
  // Those that are held come before those that are only awaited, which can be read again.
  const auto is_held = [&](const File& file) { return held.contains(file.lora->digest); };
  auto held_to_come = static_cast<size_t>(std::ranges::count_if(files_, is_held));
  size_t kept = 0;
  for (auto file = files_.begin(); file != files_.end();) {
    bool stays = kept < kRecentFiles;
    if (is_held(*file)) {
      --held_to_come;
      stays = kept < kFilesWithHeld;
    } else if (file->is_awaited) {
      stays = stays || kept + held_to_come < kFilesWithHeld;
    }
    kept += stays ? 1 : 0;
    file = stays ? std::next(file) : files_.erase(file);
  }
}

void LoraLibrary::Hold(const LoraHold& hold) {
  {
    const std::lock_guard lock(mutex_);
    if (hold.versions.empty()) {
      holds_.erase(hold.request);
      return Evict();
    }
    holds_[hold.request] = hold.versions;
  }
  // One that is lost matters only if a job needs it here, and Stack then says so.
  for (const LoraVersion& version : hold.versions) Exactly(version).IgnoreError();
}

std::vector<LoraVersion> LoraLibrary::VersionsFor(const LoraHold& hold) {
  const std::lock_guard lock(mutex_);
  const auto held = holds_.find(hold.request);
  return hold.versions.empty() && held != holds_.end() ? held->second : hold.versions;
}

std::list<LoraLibrary::Kept>::iterator LoraLibrary::KeptLike(std::list<Kept>& stacks,
                                                             const LoraStack& stack) {
  return std::ranges::find_if(stacks, [&](const Kept& kept) {
    return std::ranges::equal(kept.stack.versions, stack.versions, {}, &LoraVersion::digest,
                              &LoraVersion::digest);
  });
}

void LoraLibrary::Keep(const LoraStack& stack, int team) {
  std::list<Kept>& stacks = kept_[team];
  int64_t rescalings = 0;
  if (const auto old = KeptLike(stacks, stack); old != stacks.end()) {
    rescalings = old->rescalings + (old->stack.digest != stack.digest ? 1 : 0);
    stacks.erase(old);
  }
  if (rescalings < kMostRescalings) stacks.push_front({stack, rescalings});
  if (stacks.size() > kRecentStacks) stacks.pop_back();
}

absl::StatusOr<LoraStack> LoraLibrary::Stack(
    const google::protobuf::RepeatedPtrField<v1::Lora>& uses, const LoraHold& hold, int team) {
  const std::vector<LoraVersion> wanted = VersionsFor(hold);
  LoraStack stack;
  std::vector<uint64_t> contents;
  std::map<std::string, std::pair<nn::Adapter::Loras, std::vector<double>>> by_component;
  for (int i = 0; i < uses.size(); ++i) {
    const std::string& name = uses[i].name();
    const float scale = uses[i].scale();
    const absl::StatusOr<LoraPtr> lora = wanted.empty() ? Latest(name) : Exactly(wanted.at(i));
    if (!lora.ok()) return lora.status();
    stack.versions.push_back({name, (*lora)->digest});
    contents.insert(contents.end(), {(*lora)->digest, std::bit_cast<uint32_t>(scale)});
    for (const auto& [component, layers] : (*lora)->components) {
      auto& [loras, scales] = by_component[component];
      loras.emplace_back(*lora, &layers);
      scales.push_back(scale);
    }
  }
  stack.digest = static_cast<int64_t>(weights::JoinDigests(contents) | 1);
  std::list<Kept>& stacks = kept_[team];
  const auto kept = KeptLike(stacks, stack);
  for (const auto& [component, own] : by_component) {
    const auto& [loras, scales] = own;
    stack.adapters[component] = kept != stacks.end()
                                    ? kept->stack.adapters.at(component)->WithScales(scales)
                                    : nn::Adapter::Create(loras, scales);
  }
  return stack;
}

}  // namespace tessera::tasks
