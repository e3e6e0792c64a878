#include "client/cli/mp4.h"

#include <filesystem>
#include <limits>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/child_process.h"
#include "common/base/files.h"

namespace tessera::cli {
namespace {

absl::Status RunFfmpeg(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"/usr/bin/env", "ffmpeg", "-nostdin", "-loglevel", "error"});
  return OutputOf(std::move(arguments)).status();
}

}  // namespace

absl::Status CheckFfmpeg() {
  const absl::Status status = RunFfmpeg({"-version"});
  if (status.ok()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("an .mp4 needs ffmpeg on the PATH: install it, or end --out in .webp or .png (",
                   status.message(), ")"));
}

absl::StatusOr<std::string> EncodeMp4(const std::vector<std::string>& frames, int frame_rate) {
  std::error_code error;
  const std::filesystem::path temporary = std::filesystem::temp_directory_path(error);
  if (error) return absl::FailedPreconditionError("no temporary folder: " + error.message());
  const absl::StatusOr<std::filesystem::path> folder = MakeNewFolder(temporary / "tessera-");
  if (!folder.ok()) return folder.status();
  const absl::Cleanup remover = [&] { std::filesystem::remove_all(*folder, error); };
  const std::string in = *folder / "frames";
  const std::string out = *folder / "clip";
  if (absl::Status status = WriteWhole(in, absl::StrJoin(frames, "")); !status.ok()) return status;
  // 4:2:0 is all that browsers and phones play, and they guess the colours unless they are told.
  const absl::Status status =
      RunFfmpeg({"-f", "png_pipe", "-framerate", absl::StrCat(frame_rate), "-i", "file:" + in,
                 "-vf", "scale=out_color_matrix=bt709,format=yuv420p", "-colorspace", "bt709",
                 "-movflags", "+faststart", "-f", "mp4", "file:" + out});
  if (!status.ok()) return absl::InternalError(absl::StrCat("ffmpeg failed: ", status.message()));
  return ReadBytes(out, std::numeric_limits<size_t>::max());
}

}  // namespace tessera::cli
