#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

namespace tessera::cli {

// What holds all the frames of a video. With none, each image or frame is a file.
enum class Container : uint8_t { kNone, kWebp, kMp4 };

// The file name of each image, video or frame, from `--out`.
class OutputNames {
 public:
  // The first `%d` or `%03d` in `pattern` stands for the file's number; any other `%` is itself.
  // Without one, several files are numbered before the extension: out-000.png, out-001.png.
  //
  // `frames` is each video's, or 0 for images. A file that holds one frame has that frame's
  // number, after the video's if there are several: out-001-048.png.
  static absl::StatusOr<OutputNames> Parse(const std::string& pattern, int count, int frames = 0);

  std::string For(int index, int frame = 0) const;
  bool is_numbered() const { return digits_ > 0; }
  // For `GenerateRequest.format`. PNG, unless the extension names another for single images.
  const std::string& format() const { return format_; }
  Container container() const { return container_; }

 private:
  std::string before_;
  int digits_ = 0;  // 0 if the name has no number.
  std::string after_;
  bool several_ = false;
  int frame_files_ = 0;  // Of each video, if its frames are files.
  std::string format_ = "png";
  Container container_ = Container::kNone;
};

}  // namespace tessera::cli
