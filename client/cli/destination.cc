#include "client/cli/destination.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/cli/held_signals.h"
#include "client/cli/mp4.h"
#include "common/base/digest.h"
#include "common/base/files.h"
#include "common/base/limits.h"
#include "common/media/image.h"

namespace tessera::cli {
namespace {

namespace fs = std::filesystem;

// Whether writing there would replace something.
bool HoldsAFile(const fs::path& name) {
  std::error_code ignored;
  return fs::exists(name, ignored) && !IsStream(name);
}

bool NameIsTaken(const fs::path& name) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(name, ignored));
}

fs::path RealName(const fs::path& name) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(FollowLinks(name), ignored), ignored);
}

}  // namespace

Destination::Destination(GenerateOptions options, const std::vector<Prompt>& prompts)
    : options_(std::move(options)), prompts_(&prompts) {}

absl::StatusOr<Destination> Destination::Prepare(const GenerateOptions& options,
                                                 const v1::GenerateRequest& request,
                                                 const std::vector<const v1::ModelInfo*>& models,
                                                 const std::vector<Prompt>& prompts) {
  Destination self(options, prompts);
  const v1::GenerateRequest& nothing = v1::GenerateRequest::default_instance();
  for (size_t i = 0; i < models.size(); ++i) {
    const bool has_settings = !prompts.empty() && prompts[i].settings;
    self.AddPart(request, has_settings ? prompts[i].settings->values() : nothing, *models[i]);
  }
  if (!prompts.empty()) {
    v1::GenerateRequest settings = request;
    settings.clear_priority();
    settings.clear_seed();
    settings.clear_model();  // The server's name for it counts, however it was asked for.
    for (const v1::ModelInfo* model : models) {
      if (self.settings_digests_.contains(model)) continue;
      self.settings_digests_[model] =
          ShortDigest(absl::StrCat(model->name(), "\n", model->defaults().SerializeAsString(), "\n",
                                   settings.SerializeAsString()));
    }
  }

  const bool video = models.at(0)->task() == v1::TASK_VIDEO;
  const int frames = video ? self.parts_[0].files_each : 0;
  const std::string pattern = options.out.value_or(video ? "out.webp" : "out.png");
  const bool finds_names = !options.out && !options.overwrite;
  // A file that happens to hold one prompt gets numbered names like any other.
  const bool several = !prompts.empty() || self.images_ > 1;
  const absl::StatusOr<OutputNames> names =
      OutputNames::Parse(pattern, several || finds_names ? 2 : 1, frames);
  if (!names.ok()) return names.status();
  self.names_ = *names;
  if (names->container() != Container::kNone) {
    for (Part& part : self.parts_) part.files_each = 1;
  }
  if (finds_names && !several) {  // out.png stands for number 0.
    self.next_number_ = 1;
    if (!NameIsTaken(pattern)) self.chosen_ = {pattern};
  }
  if (options.out && IsStream(pattern) && names->is_numbered()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--out ", pattern, ": a pipe or a device takes one file; name files, as in %03d.png"));
  }

  absl::Status status = names->container() == Container::kMp4 ? CheckFfmpeg() : absl::OkStatus();
  if (status.ok() && !prompts.empty() && options.out) status = self.MakeFolders();
  if (status.ok()) status = finds_names ? self.ChooseFreeNames() : self.CheckGivenNames();
  if (status.ok()) status = self.CheckPreview();
  if (!status.ok()) return status;
  return self;
}

// The server refuses a value out of range, and says why.
void Destination::AddPart(const v1::GenerateRequest& request, const v1::GenerateRequest& line,
                          const v1::ModelInfo& model) {
  Part part = {.model = &model,
               .first = images_,
               .count = 1,
               .frame_rate = model.defaults().frame_rate(),
               .quality = media::Encoding().quality};
  int frames = model.defaults().frames();
  for (const v1::GenerateRequest* source : {&request, &line}) {
    if (source->has_count()) part.count = std::clamp(source->count(), 1, kMaxCount);
    if (source->has_frames()) frames = source->frames();
    if (source->has_frame_rate()) part.frame_rate = source->frame_rate();
    if (source->has_quality()) part.quality = source->quality();
  }
  if (model.task() == v1::TASK_VIDEO) {
    part.files_each = std::max(1, std::min(frames, model.limits().max_frames()));
  }
  if (request.has_seed()) part.seed = request.seed() + part.first;
  if (line.has_seed()) part.seed = line.seed();
  images_ += part.count;
  parts_.push_back(part);
}

int Destination::PromptOf(int index) const {
  const auto next = std::ranges::upper_bound(parts_, index, {}, &Part::first);
  return std::max(0, static_cast<int>(next - parts_.begin()) - 1);
}

absl::Status Destination::MakeFolders() const {
  fs::path made;
  for (int index = 0; index < images_; ++index) {
    for (int frame = 0; frame < PartOf(index).files_each; ++frame) {
      const fs::path name = NameOf(index, frame);
      // The number may be in a folder's name. One without a file's name is refused later.
      if (!name.has_filename() || name.parent_path() == made) continue;
      made = name.parent_path();
      std::error_code error;
      fs::create_directories(made, error);
      if (!error) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("cannot make the folder ", made.string(), ": ", error.message()));
    }
  }
  return absl::OkStatus();
}

// A list finds its earlier files by their digests, wherever its lines have moved.
absl::Status Destination::ChooseFreeNames() {
  const absl::StatusOr<Manifest> manifest =
      prompts_->empty() ? Manifest() : Manifest::Read(Manifest::kName);
  if (!manifest.ok()) return manifest.status();
  std::multimap<std::string, std::string> made;  // Names, by digest.
  for (const auto& [name, entry] : manifest->entries) {
    const bool is_default = name.starts_with("out-") &&
                            fs::path(name).extension() == fs::path(names_.For(0)).extension();
    if (is_default && HoldsAFile(name)) made.emplace(entry.request, name);
  }
  chosen_.resize(images_);
  for (int index = 0; index < images_; ++index) {
    std::string& name = chosen_[index];
    const std::string digest = made.empty() ? "" : DigestOf(index);
    if (const auto found = made.lower_bound(digest);
        found != made.end() && found->first == digest) {
      name = made.extract(found).mapped();
      existing_[index] = {manifest->entries.at(name), 1};
      continue;
    }
    if (name.empty()) name = NextFreeName();
    if (absl::Status status = CheckFile(name); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status Destination::CheckGivenNames() {
  std::map<fs::path, absl::StatusOr<Manifest>> manifests;  // The number may be in a folder's name.
  std::string in_the_way;
  int others = 0;
  for (int index = 0; index < images_; ++index) {
    for (int frame = 0; frame < PartOf(index).files_each; ++frame) {
      const fs::path name = NameOf(index, frame);
      if (std::error_code ignored;
          options_.overwrite || !HoldsAFile(name) || fs::is_directory(name, ignored)) {
        if (absl::Status status = CheckFile(name); !status.ok()) return status;
        continue;
      }
      std::string why = " exists";
      if (!prompts_->empty()) {
        const fs::path place = Manifest::Beside(name);
        if (!manifests.contains(place)) manifests[place] = Manifest::Read(place);
        const absl::StatusOr<Manifest>& manifest = manifests[place];
        if (!manifest.ok()) return manifest.status();
        const auto found = manifest->entries.find(name.filename());
        if (found != manifest->entries.end() && found->second.request == DigestOf(index)) {
          Existing& existing = existing_.try_emplace(index, Existing{found->second}).first->second;
          ++existing.files;
          if (existing.entry.seed == found->second.seed)
            continue;  // Or it is another video's frame.
        }
        absl::StrAppend(&why, ", and is not what line ", (*prompts_)[PromptOf(index)].line,
                        " made with these flags and this model");
      }
      if (in_the_way.empty()) {
        in_the_way = name.string() + why;
      } else {
        ++others;
      }
    }
  }
  if (in_the_way.empty()) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(in_the_way, others > 0 ? absl::StrCat(" (and ", others, " more)") : "",
                   ": move it, choose another --out, or add --overwrite",
                   prompts_->empty() ? "" : " to make the whole list anew"));
}

absl::Status Destination::CheckPreview() const {
  const std::string& preview = options_.preview;
  if (preview.empty()) return absl::OkStatus();
  if (absl::Status status = CheckFile(preview); !status.ok()) return status;
  const fs::path real = RealName(preview);
  for (int index = 0; index < images_ && !real.empty(); ++index) {
    for (int frame = 0; frame < PartOf(index).files_each; ++frame) {
      if (real != RealName(NameOf(index, frame))) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("--preview ", preview, ": the result goes there; choose another name"));
    }
  }
  if (options_.overwrite || !HoldsAFile(preview)) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(preview, " exists: move it, choose another --preview, or add --overwrite"));
}

absl::Status Destination::CheckFile(const std::string& name) const {
  if (options_.json && IsStream(name) && FollowLinks(name).filename() == "1") {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is standard output, where --json prints; leave one of them out"));
  }
  absl::Status status = CheckWritable(name);
  if (!prompts_->empty()) status.Update(CheckWritable(Manifest::Beside(name)));
  return status;
}

std::string Destination::NextFreeName() {
  while (NameIsTaken(names_.For(next_number_))) ++next_number_;
  return names_.For(next_number_++);
}

std::string Destination::DigestOf(int index) const {
  const Prompt& prompt = (*prompts_)[PromptOf(index)];
  const Part& part = PartOf(index);
  const std::string own = prompt.settings ? prompt.settings->digest() : "";
  return ShortDigest(absl::StrCat(own, settings_digests_.at(part.model),
                                  part.seed ? absl::StrCat(*part.seed + index - part.first) : "",
                                  "\n", prompt.text));
}

std::string Destination::NameOf(int index, int frame) const {
  return chosen_.empty() ? names_.For(index, frame) : chosen_.at(index);
}

int Destination::finished() const {
  return static_cast<int>(std::ranges::count_if(
      existing_, [&](const auto& each) { return Finished(each.first) != nullptr; }));
}

const Manifest::Entry* Destination::Finished(int index) const {
  const auto found = existing_.find(index);
  const bool is_whole = found != existing_.end() && found->second.files == PartOf(index).files_each;
  return is_whole ? &found->second.entry : nullptr;
}

std::vector<Destination::Gap> Destination::Gaps(int first, int count) const {
  std::vector<Gap> gaps;
  for (int index = first; index < first + count; ++index) {
    if (existing_.contains(index)) {
      if (Finished(index) == nullptr) gaps.push_back({index, 1, existing_.at(index).entry.seed});
    } else if (index > first && !existing_.contains(index - 1)) {
      ++gaps.back().count;
    } else {
      gaps.push_back({index, 1});
    }
  }
  return gaps;
}

absl::StatusOr<std::string> Destination::Write(int index, const v1::Image& image,
                                               const std::string& bytes) {
  if (index < 0 || index >= images_) {
    return absl::InternalError("the server sent an image that was not asked for");
  }
  const fs::path wanted = NameOf(index, image.frame());
  std::string name = wanted;
  if (existing_.contains(index) && HoldsAFile(name)) return name;  // A frame that is not missing.
  absl::Status status = options_.overwrite ? WriteWhole(name, bytes) : WriteNew(name, bytes);
  for (int copy = 1; !options_.overwrite && absl::IsAlreadyExists(status); ++copy) {
    if (chosen_.empty()) {
      name = fs::path(wanted).replace_extension(absl::StrCat(copy, wanted.extension().string()));
    } else {
      name = chosen_[index] = NextFreeName();
    }
    status = WriteNew(name, bytes);
  }
  if (status.ok() && !prompts_->empty()) {
    status = Manifest::Add(name, {DigestOf(index), image.seed(), image.width(), image.height()});
  } else if (status.ok() && HoldsAFile(Manifest::Beside(name))) {
    // The name may have been a list's. The image is safe either way.
    Manifest::Add(name, {}).IgnoreError();
  }
  if (!status.ok()) return status;
  return name;
}

absl::Status Destination::WritePreview(const std::string& bytes) {
  const HeldSignals held;
  const bool replace = options_.overwrite || has_preview_;
  absl::Status status = (replace ? WriteWhole : WriteNew)(options_.preview, bytes);
  has_preview_ = has_preview_ || status.ok();
  return status;
}

}  // namespace tessera::cli
