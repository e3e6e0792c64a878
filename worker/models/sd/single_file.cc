#include "worker/models/sd/single_file.h"

#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/model_files/model_location.h"
#include "worker/models/sd/declarations.h"
#include "worker/models/sd/edm.h"
#include "worker/models/sd/original_names.h"
#include "worker/models/vae/vae_file.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {

using weights::Checkpoint;
using weights::Config;
using weights::DiffusersNaming;
using weights::FolderSource;
using weights::IsListed;
using weights::Locate;
using weights::ModelError;
using weights::ModelSource;
using weights::ShellWord;
using weights::WeightFiles;

namespace {

namespace fs = std::filesystem;

constexpr const char* kUnetPrefix = "model.diffusion_model.";
constexpr const char* kFirstConvolution = "model.diffusion_model.input_blocks.0.0.weight";
constexpr const char* kGuidanceProjection = "model.diffusion_model.time_embedding.cond_proj.weight";
constexpr int64_t kInpaintingChannels = 9;  // The latent, the mask and the masked image's latent.

bool HasConfiguration(const char* repository) {
  if (repository == nullptr) return false;
  const absl::StatusOr<fs::path> base = LocateModel(repository);
  const auto has = [&](const char* name) { return IsListed(*base / name); };
  return base.ok() && has("model_index.json") && has("unet/config.json") &&
         (has("tokenizer") || has("tokenizer_2"));
}

const char* BaseRepositoryOf(const SingleFileLayout& family) {
  return !HasConfiguration(family.base_repository) && HasConfiguration(family.former_repository)
             ? family.former_repository
             : family.base_repository;
}

bool Inpaints(const WeightFiles& file) {
  const auto& first = file.tensors.at(kFirstConvolution);
  return first.dim() == 4 && first.size(1) == kInpaintingChannels;
}

// With no --model-config, the base model's configuration is assumed wherever the file is silent, so
// the file must leave no doubt.
void RequireSettled(const WeightFiles& file, const SingleFileLayout& family,
                    const Declarations& declared) {
  if (!declared.doubts.empty()) {
    throw ModelError(file.path, declared.doubts.front() +
                                    ": correct that, or give the model's configuration with "
                                    "--model-config");
  }
  // SD 2's inpainting model descends from the 512-pixel one.
  if (!family.is_sd2() || declared.prediction || Inpaints(file)) return;
  throw ModelError(
      file.path,
      absl::StrCat("is a checkpoint of SD 2.x that does not declare its prediction type: put its "
                   "YAML beside it as ",
                   file.path.stem().string(), ".yaml, or pass --model-config ",
                   BaseRepositoryOf(family), " (768 pixels, v-prediction) or --model-config ",
                   family.base_repository, "-base (512 pixels, epsilon)"));
}

fs::path LocateConfiguration(const WeightFiles& file, const SingleFileLayout& family,
                             const Declarations& declared, const std::string& model_config) {
  if (!model_config.empty()) return Locate(model_config, "--only config");
  RequireSettled(file, family, declared);
  if (const char* base = BaseRepositoryOf(family); HasConfiguration(base)) return Locate(base);
  throw ModelError(file.path, absl::StrCat("a single file of ", family.name,
                                           " needs the configuration and tokenizers of ",
                                           family.base_repository, ": run `./run fetch ",
                                           ShellWord(file.path), "`, or pass --model-config"));
}

class SingleFileSource final : public ModelSource {
 public:
  SingleFileSource(const WeightFiles& file, const SingleFileLayout& family, const Options& options)
      : file_(file),
        family_(family),
        declared_(ReadDeclarations(file_)),
        edm_(ReadEdmDeclaration(file_)),
        base_(LocateConfiguration(file_, family_, declared_, options.model_config),
              /*random_weights=*/true,
              /*prefer_fp16=*/false),
        random_weights_(options.random_weights),
        prediction_origin_(base_.PredictionOrigin()) {
    const Config index = base_.Index();
    const bool fits = index.Get("requires_aesthetics_score", false) == family_.is_refiner &&
                      (family_.is_refiner || index.Has("text_encoder"));
    if (!fits || index.Has("text_encoder_2") != family_.has_second_encoder()) {
      throw ModelError(file.path, absl::StrCat("is a checkpoint of ", family_.name,
                                               ", but --model-config describes a ",
                                               index.Get<std::string>("_class_name")));
    }
    if (options.model_config.empty()) {
      AmendBaseModel();
    } else {
      AmendModelConfig();
    }
    if (declared_.has_zero_snr) Amend("scheduler", "rescale_betas_zero_snr", "true");
    if (Inpaints(file_)) Amend("unet", "in_channels", std::to_string(kInpaintingChannels));
    if (file_.tensors.contains(kGuidanceProjection))
      Amend("unet", "time_cond_proj_dim", std::to_string(file_.SizeOf(kGuidanceProjection, 1)));
    if (edm_) AmendForEdm();
  }

  Config Index() const override {
    if (!Inpaints(file_)) return base_.Index();
    return base_.Index().With("_class_name", family_.has_second_encoder()
                                                 ? R"("StableDiffusionXLInpaintPipeline")"
                                                 : R"("StableDiffusionInpaintPipeline")");
  }

  Config ReadConfig(const std::string& component) const override {
    if (edm_ && component == "scheduler") return edm_->scheduler;
    Config config = base_.ReadConfig(component);
    for (const Amendment& amendment : amendments_) {
      if (amendment.component == component) config = config.With(amendment.key, amendment.json);
    }
    return config;
  }

  std::shared_ptr<const Checkpoint> OpenWeights(const std::string& component) const override {
    if (random_weights_) return Checkpoint::Random();
    if (component == "unet") {
      return Checkpoint::Under(file_, kUnetPrefix, OriginalUnetNaming(ReadConfig(component)));
    }
    if (component == "vae") {
      if (!file_.HasUnder(kOriginalVaePrefix))
        throw ModelError(file_.path, "has no VAE: pass --vae");
      return Checkpoint::Under(file_, kOriginalVaePrefix, OriginalVaeNaming(ReadConfig(component)));
    }
    if (component == "text_encoder" && family_.clip != nullptr) {
      return Checkpoint::Under(file_, family_.clip, DiffusersNaming);
    }
    if (component == (family_.has_second_encoder() ? "text_encoder_2" : "text_encoder")) {
      return Checkpoint::Under(file_, family_.open_clip, OpenClipNaming);
    }
    throw ModelError(file_.path,
                     absl::StrCat("a checkpoint of ", family_.name, " has no ", component));
  }

  fs::path TokenizerFolder(const std::string& component) const override {
    return base_.TokenizerFolder(component);
  }

  std::optional<Config> Defaults() const override { return base_.Defaults(); }
  std::string PredictionOrigin() const override { return prediction_origin_; }

 private:
  void Amend(const char* component, const char* key, const std::string& json) {
    amendments_.push_back({component, key, json});
  }

  void Predict(const Claim& claim) {
    Amend("scheduler", "prediction_type", absl::StrCat("\"", claim.value, "\""));
    prediction_origin_ = claim.origin;
  }

  void AmendBaseModel() {
    if (family_.is_sd2()) {
      const Claim claim = declared_.prediction.value_or(
          Claim{kEpsilonPrediction, "its being an inpainting model of SD 2.x"});
      Predict(claim);
      // The base repository has the 768-pixel model.
      if (claim.value == kEpsilonPrediction) Amend("unet", "sample_size", "64");
    } else if (declared_.prediction) {
      Predict(*declared_.prediction);
    }
    if (file_.tensors.contains(kGuidanceProjection))
      Amend("scheduler", "_class_name", R"("LCMScheduler")");
    amendments_.insert(amendments_.end(), declared_.amendments.begin(), declared_.amendments.end());
  }

  // The base model of SD 1.x or SDXL is often named just for its tokenizers, so its epsilon gives
  // way to what the file declares. Any other type was chosen, and gives way only to a marker.
  void AmendModelConfig() {
    if (!declared_.prediction) return;
    const auto given =
        base_.ReadConfig("scheduler").Get<std::string>("prediction_type", kEpsilonPrediction);
    if (declared_.prediction->value == given) return;
    if (declared_.prediction->is_marker || (given == kEpsilonPrediction && !family_.is_sd2()))
      return Predict(*declared_.prediction);
    absl::StrAppend(&prediction_origin_, " (--model-config overrules ",
                    declared_.prediction->origin, ")");
  }

  // The file's tensors hold against all but a configuration that is itself for EDM.
  void AmendForEdm() {
    amendments_.insert(amendments_.end(), edm_->amendments.begin(), edm_->amendments.end());
    const Config given = base_.ReadConfig("scheduler");
    const auto prediction = edm_->scheduler.Get<std::string>("prediction_type");
    if (given.Get<std::string>("_class_name", "").starts_with("EDM") &&
        given.Get<std::string>("prediction_type", kEpsilonPrediction) == prediction) {
      edm_->scheduler = given;
      prediction_origin_ = base_.PredictionOrigin();
    } else {
      prediction_origin_ = edm_->origin;
    }
  }

  WeightFiles file_;
  SingleFileLayout family_;
  Declarations declared_;
  std::optional<EdmDeclaration> edm_;
  FolderSource base_;
  bool random_weights_;
  std::string prediction_origin_;
  std::vector<Amendment> amendments_;  // Of two for one key, the later holds.
};

}  // namespace

bool HasOriginalUnet(const WeightFiles& file) { return file.tensors.contains(kFirstConvolution); }

bool SingleFileLayout::Fits(const WeightFiles& file) const {
  return HasOriginalUnet(file) && file.HasUnder(open_clip != nullptr ? open_clip : clip);
}

std::unique_ptr<const ModelSource> OpenSingleFile(const WeightFiles& file,
                                                  const SingleFileLayout& layout,
                                                  const ModelSource::Options& options) {
  return std::make_unique<SingleFileSource>(file, layout, options);
}

}  // namespace tessera::models
