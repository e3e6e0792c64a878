#include "client/cli/saving.h"

#include <algorithm>
#include <filesystem>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "client/cli/mp4.h"
#include "common/files.h"
#include "common/limits.h"
#include "common/pictures/animation.h"
#include "common/pictures/pictures.h"

namespace tessera::cli {

int PictureCount(const v1::GenerateRequest& request) {
  return std::clamp(request.count(), 1, kMaxCount);
}

absl::StatusOr<Destination> PrepareDestination(const std::optional<std::string>& out,
                                               const v1::GenerateRequest& request,
                                               const v1::ModelInfo& model,
                                               std::optional<int> prompts) {
  const bool video = model.task() == v1::TASK_VIDEO;
  const int asked = request.has_frames() ? request.frames() : model.defaults().frames();
  const int frames = video ? std::max(1, std::min(asked, model.limits().max_frames())) : 0;
  const int count = PictureCount(request) * prompts.value_or(1);
  // A file that happens to hold one prompt gets numbered names like any other.
  const absl::StatusOr<OutputNames> names =
      OutputNames::Parse(out.value_or(video ? "out.webp" : "out.png"), prompts ? 2 : count, frames);
  if (!names.ok()) return names.status();
  absl::Status status = names->container() == Container::kMp4 ? CheckFfmpeg() : absl::OkStatus();
  for (int index = 0; index < count && status.ok(); ++index) {
    for (int frame = 0; frame < names->files_each(); ++frame) {
      status.Update(CheckWritable(names->For(index, frame)));
    }
  }
  if (!status.ok()) return status;
  return Destination{
      .names = *names,
      .frame_rate = request.has_frame_rate() ? request.frame_rate() : model.defaults().frame_rate(),
      .quality = request.has_quality() ? request.quality() : pictures::Encoding().quality};
}

absl::Status Saver::Take(const v1::Image& image, const std::string& file) {
  const Container container = destination_.names.container();
  if (container == Container::kNone) return Write(image, file);

  std::vector<std::string>& frames = unfinished_[image.index()];
  frames.resize(image.frame());  // A request that is sent anew starts its clips anew.
  frames.push_back(file);
  if (image.frame() + 1 < image.frame_count()) return absl::OkStatus();
  const absl::StatusOr<std::string> clip =
      container == Container::kMp4
          ? EncodeMp4(frames, destination_.frame_rate)
          : pictures::EncodeAnimatedWebp(frames, destination_.frame_rate, destination_.quality);
  const absl::Status status = clip.ok() ? Write(image, *clip) : clip.status();
  if (!status.ok()) KeepFrames(image.index(), frames);
  unfinished_.erase(image.index());
  outcome_.Update(status);
  return absl::OkStatus();  // The other clips' frames are still worth having.
}

absl::Status Saver::Finish(const absl::Status& call) {
  for (const auto& [index, frames] : unfinished_) KeepFrames(index, frames);
  unfinished_.clear();
  if (!call.ok()) outcome_ = call;
  return outcome_;
}

Json Saver::Report(const std::string& prompt, const absl::StatusOr<v1::Summary>& summary) const {
  Json report = {{"prompt", prompt}, {"outputs", Json::array()}};
  for (const auto& [index, output] : saved_) report["outputs"].push_back(output);
  if (summary.ok()) {
    const v1::Settings& settings = summary->settings();
    report["steps"] = settings.steps();
    report["guidance"] = settings.guidance();
    report["scheduler"] = settings.scheduler();
    if (settings.has_strength()) report["strength"] = settings.strength();
    if (settings.frames() > 0) {
      report["frames"] = settings.frames();
      report["frame_rate"] = settings.frame_rate();
    }
    report["total_seconds"] = summary->total_seconds();
    report["request_id"] = summary->request_id();
    report["warnings"] = summary->warnings();
  }
  if (!outcome_.ok()) report["error"] = Explain(outcome_);
  return report;
}

absl::Status Saver::Write(const v1::Image& image, const std::string& file) {
  const int number = first_ + image.index();
  const std::string name = destination_.names.For(number, image.frame());
  if (absl::Status status = WriteWhole(name, file); !status.ok()) return status;
  Json& output = saved_[image.index()];
  if (output.is_null() || image.frame() == 0) {
    output = {{"seed", image.seed()}, {"width", image.width()}, {"height", image.height()}};
  }
  output["files"].push_back(name);
  if (image.frame() + 1 < image.frame_count()) return absl::OkStatus();

  const std::string first_name = destination_.names.For(number);
  std::cerr << absl::StrFormat(
      "wrote %s (%dx%d, %sseed %d)\n",
      name == first_name ? name : absl::StrCat(first_name, " to ", name), image.width(),
      image.height(), image.frame_count() > 0 ? absl::StrCat(image.frame_count(), " frames, ") : "",
      image.seed());
  return absl::OkStatus();
}

void Saver::KeepFrames(int index, const std::vector<std::string>& frames) const {
  namespace fs = std::filesystem;
  const std::string name = destination_.names.For(first_ + index);
  absl::StatusOr<fs::path> folder = MakeNewFolder(fs::path(name).parent_path() / "frames-");
  if (!folder.ok()) folder = MakeNewFolder("frames-");  // That place may be what failed.
  absl::Status status = folder.status();
  for (size_t frame = 0; frame < frames.size() && status.ok(); ++frame) {
    status = WriteWhole(*folder / absl::StrFormat("%03d.png", frame), frames[frame]);
  }
  std::cerr << absl::StrFormat("%s was not written; its %d frames %s\n", name, frames.size(),
                               status.ok() ? "are in " + folder->string()
                                           : absl::StrCat("could not be kept: ", status.message()));
}

}  // namespace tessera::cli
