#include "client/cli/saving.h"

#include <filesystem>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "client/cli/held_signals.h"
#include "client/cli/mp4.h"
#include "common/base/files.h"
#include "common/media/animation.h"

namespace tessera::cli {

void Saver::ListExisting(int first, int count) {
  for (int index = first; index < first + count; ++index) {
    const Manifest::Entry* entry = destination_.Finished(index);
    if (entry == nullptr) continue;
    Json& output = saved_[index];
    output = {{"seed", entry->seed}, {"width", entry->width}, {"height", entry->height}};
    for (int frame = 0; frame < destination_.PartOf(index).files_each; ++frame) {
      output["files"].push_back(destination_.NameOf(index, frame));
    }
    output["existing"] = true;
  }
}

absl::Status Saver::Take(int index, const v1::Image& image, const std::string& file) {
  const HeldSignals held;
  const Container container = destination_.names().container();
  if (container == Container::kNone) return Write(index, image, file);

  std::vector<std::string>& frames = unfinished_[index];
  frames.resize(image.frame());  // A request that is sent anew starts its videos anew.
  frames.push_back(file);
  if (image.frame() + 1 < image.frame_count()) return absl::OkStatus();
  const Destination::Part& part = destination_.PartOf(index);
  const absl::StatusOr<std::string> video =
      container == Container::kMp4
          ? EncodeMp4(frames, part.frame_rate)
          : media::EncodeAnimatedWebp(frames, part.frame_rate, part.quality);
  const absl::Status status = video.ok() ? Write(index, image, *video) : video.status();
  failed_a_video_ = failed_a_video_ || !status.ok();
  outcome_.Update(status);
  // While frames can be kept, the other videos are still worth having.
  const bool is_safe = status.ok() || KeepFrames(index, frames).ok();
  unfinished_.erase(index);
  return is_safe ? absl::OkStatus() : status;
}

absl::Status Saver::Finish(const absl::Status& call) {
  const HeldSignals held;
  for (const auto& [index, frames] : unfinished_) KeepFrames(index, frames).IgnoreError();
  unfinished_.clear();
  if (!call.ok()) outcome_ = call;
  return outcome_;
}

Json Saver::Report(const std::string& prompt, const v1::Summary* summary) const {
  Json report = {{"prompt", prompt}, {"outputs", Json::array()}};
  for (const auto& [index, output] : saved_) report["outputs"].push_back(output);
  if (summary != nullptr) {
    const v1::Settings& settings = summary->settings();
    report["model"] = summary->model();
    report["steps"] = settings.steps();
    report["guidance"] = settings.guidance();
    report["scheduler"] = settings.scheduler();
    if (settings.has_strength()) report["strength"] = settings.strength();
    if (settings.frames() > 0) {
      report["frames"] = settings.frames();
      report["frame_rate"] = settings.frame_rate();
    }
    if (settings.hires_width() > 0) {
      report["hires_width"] = settings.hires_width();
      report["hires_height"] = settings.hires_height();
      report["hires_steps"] = settings.hires_steps();
      report["hires_strength"] = settings.hires_strength();
    }
    if (settings.refiner_start() > 0) report["refiner_start"] = settings.refiner_start();
    report["approximations"] = settings.approximations();
    report["total_seconds"] = summary->total_seconds();
    report["request_id"] = summary->request_id();
    report["warnings"] = summary->warnings();
  }
  if (!outcome_.ok()) report["error"] = Explain(outcome_);
  return report;
}

absl::Status Saver::Write(int index, const v1::Image& image, const std::string& file) {
  const absl::StatusOr<std::string> written = destination_.Write(index, image, file);
  if (!written.ok()) return written.status();
  const std::string& name = *written;
  if (const std::string wanted = destination_.NameOf(index, image.frame()); wanted != name) {
    outcome_.Update(absl::AlreadyExistsError(
        absl::StrCat(wanted, " appeared meanwhile and is kept; the new one is ", name)));
  }
  Json& output = saved_[index];
  if (output.is_null() || image.frame() == 0) {
    output = {{"seed", image.seed()}, {"width", image.width()}, {"height", image.height()}};
  }
  output["files"].push_back(name);
  if (image.frame() + 1 < image.frame_count()) return absl::OkStatus();

  const std::string first_name = output["files"].front().get<std::string>();
  std::cerr << absl::StrFormat(
      "wrote %s (%dx%d, %sseed %d)\n",
      name == first_name ? name : absl::StrCat(first_name, " to ", name), image.width(),
      image.height(), image.frame_count() > 0 ? absl::StrCat(image.frame_count(), " frames, ") : "",
      image.seed());
  return absl::OkStatus();
}

absl::Status Saver::KeepFrames(int index, const std::vector<std::string>& frames) const {
  namespace fs = std::filesystem;
  const std::string name = destination_.NameOf(index);
  absl::StatusOr<fs::path> folder = MakeNewFolder(fs::path(name).parent_path() / "frames-");
  if (!folder.ok()) folder = MakeNewFolder("frames-");  // That place may be what failed.
  absl::Status status = folder.status();
  for (size_t frame = 0; frame < frames.size() && status.ok(); ++frame) {
    status = WriteWhole(*folder / absl::StrFormat("%03d.png", frame), frames[frame]);
  }
  std::cerr << absl::StrFormat("%s was not written; its %d frames %s\n", name, frames.size(),
                               status.ok() ? "are in " + folder->string()
                                           : absl::StrCat("could not be kept: ", status.message()));
  return status;
}

}  // namespace tessera::cli
