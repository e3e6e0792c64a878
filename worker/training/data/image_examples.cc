#include "worker/training/data/image_examples.h"

#include <map>
#include <optional>
#include <utility>

#include <absl/strings/str_join.h>
#include <c10/core/GradMode.h>

#include "worker/tasks/image_inputs.h"
#include "worker/training/data/aspect_buckets.h"
#include "worker/training/data/image_folder.h"
#include "worker/training/data/user_files.h"
#include "worker/training/errors.h"
#include "worker/training/random.h"
#include "worker/training/report/streams.h"

namespace tessera::training {
namespace {

// About 5000 of SDXL's examples. Any more are encoded at each use.
constexpr size_t kMostEncodedBytes = size_t{4} << 30;

// The text is one draw, and the rest, which are vectors, another: a checkpoint's run must meet the
// same examples when it resumes.
nn::Conditioning DrawConditioning(ConditioningShapes shapes, const at::Generator& generator) {
  nn::Conditioning drawn;
  drawn[kTextConditioning] =
      at::randn(shapes.extract(kTextConditioning).mapped().sizes, generator).unsqueeze(0);
  int64_t left = 0;
  for (const auto& [name, shape] : shapes) left += shape.sizes[0];
  at::Tensor rest = at::randn({1, left}, generator);
  for (const auto& [name, shape] : shapes) {
    drawn[name] = rest.slice(1, 0, shape.sizes[0]);
    rest = rest.slice(1, shape.sizes[0]);
  }
  return drawn;
}

// One for each size.
class SyntheticExamples final : public ImageExamples {
 public:
  SyntheticExamples(const std::vector<Extent>& sizes, const models::DiffusionModel& model) {
    const at::Generator generator = GeneratorFor(0, Purpose::kWeights, 0);
    const nn::Network& unet = model.denoiser;
    for (const Extent size : sizes) {
      const auto [height, width] = size.AtLevel(model.autoencoder.latent().level);
      const at::Tensor latents = at::randn({1, height, width, unet.input.channels}, generator);
      buckets_.push_back(static_cast<int>(examples_.size()));
      examples_.push_back(
          {latents, at::ones_like(latents), DrawConditioning(unet.conditioning, generator)});
    }
  }

  const std::vector<int>& buckets() const override { return buckets_; }
  uint64_t digest() const override { return 0; }
  EncodedExample Get(int64_t index, bool /*has_caption*/) const override {
    return examples_[index];
  }

 private:
  std::vector<int> buckets_;
  std::vector<EncodedExample> examples_;
};

class FolderExamples final : public ImageExamples {
 public:
  FolderExamples(std::vector<CaptionedImage> images, std::vector<Extent> sizes,
                 const models::DiffusionModel& model, const at::TensorOptions& compute, bool logs)
      : images_(std::move(images)),
        sizes_(std::move(sizes)),
        autoencoder_(std::in_place, model, compute),
        text_encoder_(model.load_prompt_encoder(compute, nn::LayerFactory())) {
    for (const CaptionedImage& image : images_) {
      buckets_.push_back(NearestBucket(sizes_, image.extent));
      digest_ = digest_ * 31 + image.digest;
      no_caption_.try_emplace(buckets_.back());
    }
    if (logs) Describe();
    for (auto& [bucket, text] : no_caption_) text = EncodeText(std::nullopt, sizes_[bucket]);
    for (size_t bytes = 0; bytes < kMostEncodedBytes && encoded_.size() < images_.size();) {
      const EncodedExample& example = encoded_.emplace_back(Encode(std::ssize(encoded_)));
      bytes += 2 * example.mean.nbytes() + example.text.at(kTextConditioning).nbytes();
    }
    if (encoded_.size() < images_.size()) return;
    autoencoder_.reset();
    text_encoder_.reset();
  }

  const std::vector<int>& buckets() const override { return buckets_; }
  uint64_t digest() const override { return digest_; }

  EncodedExample Get(int64_t index, bool has_caption) const override {
    EncodedExample example = index < std::ssize(encoded_) ? encoded_[index] : Encode(index);
    if (!has_caption) example.text = no_caption_.at(buckets_[index]);
    return example;
  }

 private:
  void Describe() const {
    std::vector<std::string> counts;
    counts.reserve(no_caption_.size());
    for (const auto& [bucket, text] : no_caption_) {
      counts.push_back(absl::StrCat(std::ranges::count(buckets_, bucket), " at ",
                                    sizes_[bucket].width, "x", sizes_[bucket].height));
    }
    QueueLog("encoding the images: " + absl::StrJoin(counts, ", "));
    for (const CaptionedImage& image : images_) {
      const int64_t cut = text_encoder_->CountCutTokens(image.caption, {.expands_words = false});
      if (cut == 0) continue;
      QueueWarning(absl::StrCat(image.file.string(),
                                ": the model does not read its caption's last ", cut, " tokens"));
    }
  }

  nn::Conditioning EncodeText(const std::optional<std::string>& caption, Extent size) const {
    nn::Conditioning text = text_encoder_->Encode(caption, {.size = size, .expands_words = false});
    for (auto& [name, tensor] : text) tensor = tensor.cpu();
    return text;
  }

  EncodedExample Encode(int64_t index) const {
    const CaptionedImage& image = images_[index];
    const Extent size = sizes_[buckets_[index]];
    const c10::NoGradGuard no_gradients;
    v1::GenerateRequest request;
    request.set_height(static_cast<int32_t>(size.height));
    request.set_width(static_cast<int32_t>(size.width));
    request.set_image(FitToBucket(ReadImageFile(image.file), size).pixels);
    const auto [mean, deviation] = autoencoder_->SourceOf(request, kUntiled).image;
    return {mean.cpu(), deviation.cpu(), EncodeText(image.caption, size)};
  }

  std::vector<CaptionedImage> images_;
  std::vector<Extent> sizes_;
  std::vector<int> buckets_;
  uint64_t digest_ = 0;
  // Given up once all images are encoded.
  std::optional<tasks::ImageInputs> autoencoder_;
  std::unique_ptr<models::PromptEncoder> text_encoder_;
  std::vector<EncodedExample> encoded_;         // The first so many.
  std::map<int, nn::Conditioning> no_caption_;  // For each bucket that is in use.
};

}  // namespace

std::unique_ptr<ImageExamples> OpenImageExamples(const Options& options,
                                                 const models::DiffusionModel& model,
                                                 const at::TensorOptions& compute, bool logs) {
  std::vector<Extent> sizes = options.sizes;
  for (const Extent size : sizes) Require(CheckSize(size, model.size_multiple), "--");
  if (sizes.empty()) sizes = DefaultBuckets(model.defaults.size.height, model.size_multiple);
  if (options.is_synthetic()) {
    if (options.sizes.empty()) sizes.resize(1);
    return std::make_unique<SyntheticExamples>(sizes, model);
  }
  ImageFolder folder = ReadImageFolder(options.data, options.caption);
  if (logs) {
    for (const std::string& warning : folder.warnings) QueueWarning(warning);
  }
  if (folder.faults.size() == 1) Fail(folder.faults[0]);
  if (!folder.faults.empty()) {
    if (logs) {
      for (const std::string& fault : folder.faults) QueueWarning(fault);
    }
    Fail("--data has ", folder.faults.size(), " faults; the first is ", folder.faults[0]);
  }
  return std::make_unique<FolderExamples>(std::move(folder.images), std::move(sizes), model,
                                          compute, logs);
}

}  // namespace tessera::training
