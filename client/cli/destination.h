#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "client/cli/commands.h"
#include "client/cli/manifest.h"
#include "client/cli/output_names.h"
#include "client/cli/prompts_file.h"

namespace tessera::cli {

// The files of one `tessera generate`. Images, which here include videos, are counted from 0
// through all its prompts.
//
// Without --overwrite no file is replaced. One that the same line of a list made earlier is that
// line's result. The default name passes over any other, and a name that the user gave is refused.
//
// Only one thread at a time may write. Others may meanwhile ask about other images.
class Destination {
 public:
  // What one prompt is to make.
  struct Part {
    const v1::ModelInfo* model = nullptr;
    int first = 0;
    int count = 0;
    int files_each = 1;
    int frame_rate = 0;  // These two are for a container.
    int quality = 0;
    std::optional<uint64_t> seed;  // Of its first image.
  };

  // Successive images that one request can make.
  struct Gap {
    int first = 0;
    int count = 0;
    std::optional<uint64_t> seed;  // Of a video that has some of its frames.
  };

  // Fails if the results could not be saved. `prompts` is empty without --prompts. `models` has
  // each one's, or else the request's, and all or none make videos. The prompts and the models must
  // outlive the result. For a list it makes the folders.
  static absl::StatusOr<Destination> Prepare(const GenerateOptions& options,
                                             const v1::GenerateRequest& request,
                                             const std::vector<const v1::ModelInfo*>& models,
                                             const std::vector<Prompt>& prompts);

  const OutputNames& names() const { return names_; }
  int images() const { return images_; }
  const Part& part(int prompt) const { return parts_.at(prompt); }
  const Part& PartOf(int index) const { return parts_[PromptOf(index)]; }
  std::string NameOf(int index, int frame = 0) const;

  // What earlier runs have made whole: how many, and one of them or else null.
  int finished() const;
  const Manifest::Entry* Finished(int index) const;
  // What is missing of `count` images from `first`.
  std::vector<Gap> Gaps(int first, int count) const;

  // Returns the file's name. If another file has taken its place since Prepare, the default name
  // moves on, and NameOf with it; for a given name the result is one beside it, such as sea.1.png.
  absl::StatusOr<std::string> Write(int index, const v1::Image& image, const std::string& bytes);
  absl::Status WritePreview(const std::string& bytes);

 private:
  // The files of one image that are there.
  struct Existing {
    Manifest::Entry entry;
    int files = 0;
  };

  Destination(GenerateOptions options, const std::vector<Prompt>& prompts);

  void AddPart(const v1::GenerateRequest& request, const v1::GenerateRequest& line,
               const v1::ModelInfo& model);
  int PromptOf(int index) const;
  absl::Status MakeFolders() const;
  absl::Status ChooseFreeNames();
  absl::Status CheckGivenNames();
  absl::Status CheckPreview() const;
  absl::Status CheckFile(const std::string& name) const;
  std::string NextFreeName();
  // Of all that decides the image, for the manifest.
  std::string DigestOf(int index) const;

  GenerateOptions options_;
  const std::vector<Prompt>* prompts_;
  OutputNames names_;
  std::vector<Part> parts_;  // By prompt.
  int images_ = 0;
  std::map<const v1::ModelInfo*, std::string> settings_digests_;  // Of the flags and that model.
  std::map<int, Existing> existing_;                              // By image.
  std::vector<std::string> chosen_;  // By image, where the default name is in use.
  int next_number_ = 0;              // From which to look for a free name.
  bool has_preview_ = false;
};

}  // namespace tessera::cli
