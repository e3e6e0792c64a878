#include "worker/models/sd/declarations.h"

#include <cmath>
#include <map>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/model_files/model_location.h"
#include "worker/weights/checkpoint.h"
#include "worker/weights/json_text.h"
#include "worker/weights/yaml_file.h"

namespace tessera::models {

using weights::Checkpoint;
using weights::WeightFiles;
using weights::YamlFile;

namespace {

// From what a key may say, in lower case, to what that means.
using Meanings = std::map<std::string, std::string>;

// ModelSpec has "epsilon" and "v", and LDM "eps" and "x0". "v-zsnr" is SwarmUI's.
const Meanings kPredictionSpellings = {{"epsilon", kEpsilonPrediction},
                                       {"eps", kEpsilonPrediction},
                                       {"v", kVPrediction},
                                       {"v_prediction", kVPrediction},
                                       {"v-zsnr", kVPrediction},
                                       {"x0", "sample"},
                                       {"sample", "sample"}};
const Meanings kBooleanSpellings = {{"true", "true"}, {"false", "false"}};

// A key of the header or the YAML that has a value.
struct Statement {
  std::string value;   // In lower case.
  std::string origin;  // The key, its value and its place.
};

class DeclarationReader {
 public:
  explicit DeclarationReader(const WeightFiles& file) : file_(file) {}

  Declarations Read() && {
    if (file_.tensors.contains("v_pred"))
      predictions_.push_back({kVPrediction, "its v_pred tensor", /*is_marker=*/true});
    if (file_.tensors.contains("ztsnr"))
      zero_snrs_.push_back({"true", "its ztsnr tensor", /*is_marker=*/true});
    ReadHeader();
    if (const auto yaml = YamlBeside(file_.path)) ReadYaml(*yaml);
    declared_.prediction = Settle(predictions_, "the prediction type");
    if (declared_.prediction && declared_.prediction->value == kVPrediction) ReadStoredSchedule();
    const std::optional<Claim> zero_snr = Settle(zero_snrs_, "zero terminal SNR");
    declared_.has_zero_snr = zero_snr && zero_snr->value == "true";
    return std::move(declared_);
  }

 private:
  static Statement Stated(const std::string& key, const std::string& value,
                          const std::string& place) {
    constexpr size_t kMostQuoted = 100;
    return {absl::AsciiStrToLower(absl::StripAsciiWhitespace(value)),
            absl::StrCat(key, " = \"", absl::CHexEscape(value.substr(0, kMostQuoted)), "\" in ",
                         place)};
  }

  // Trainers write what is unset as nothing, or as Python's None.
  std::optional<Statement> InHeader(const std::string& key) const {
    if (!file_.metadata.contains(key)) return std::nullopt;
    Statement statement = Stated(key, file_.metadata.at(key), "its header");
    if (statement.value.empty() || statement.value == "none") return std::nullopt;
    return statement;
  }

  // `path` is below model.params.
  std::optional<Statement> InYaml(const std::string& path) const {
    const std::optional<std::string> text = yaml_->Text("model.params." + path);
    if (!text) return std::nullopt;
    return Stated(path, *text, yaml_name_);
  }

  // The class that a section names, without its package.
  std::optional<Statement> ClassInYaml(const std::string& section) const {
    std::optional<Statement> target = InYaml(section + ".target");
    if (target) target->value.erase(0, target->value.rfind('.') + 1);
    return target;
  }

  void Doubt(const Statement& statement, const std::string& cause = "is not implemented") {
    declared_.doubts.push_back(absl::StrCat(statement.origin, " ", cause));
  }

  // What is not among the `meanings` is a doubt.
  std::optional<Claim> Interpret(const std::optional<Statement>& statement,
                                 const Meanings& meanings) {
    if (!statement) return std::nullopt;
    if (meanings.contains(statement->value))
      return Claim{meanings.at(statement->value), statement->origin};
    Doubt(*statement);
    return std::nullopt;
  }

  void Collect(std::vector<Claim>& claims, const std::optional<Statement>& statement,
               const Meanings& meanings) {
    if (const auto claim = Interpret(statement, meanings)) claims.push_back(*claim);
  }

  // A marker comes first among its claims.
  std::optional<Claim> Settle(const std::vector<Claim>& claims, const char* subject) {
    if (claims.empty()) return std::nullopt;
    for (const Claim& other : claims) {
      if (other.value == claims[0].value) continue;
      declared_.doubts.push_back(
          absl::StrCat(claims[0].origin, " and ", other.origin, " disagree on ", subject));
      if (!claims[0].is_marker) return std::nullopt;
    }
    return claims[0];
  }

  void Amend(const char* component, const char* key, const std::string& json) {
    declared_.amendments.push_back({component, key, json});
  }

  void AmendNumber(const char* component, const char* key,
                   const std::optional<Statement>& statement, double limit) {
    if (!statement) return;
    double number = 0;
    if (!absl::SimpleAtod(statement->value, &number) || std::isnan(number) || number <= 0 ||
        number >= limit)
      return Doubt(*statement, absl::StrCat("must be a number between 0 and ", limit));
    Amend(component, key, weights::JsonNumber(number));
  }

  void ReadHeader() {
    // ComfyUI writes the second.
    for (const char* key : {"modelspec.prediction_type", "modelspec.predict_key"}) {
      const std::optional<Statement> type = InHeader(key);
      Collect(predictions_, type, kPredictionSpellings);
      if (type && type->value == "v-zsnr") zero_snrs_.push_back({"true", type->origin});
    }
    Collect(predictions_, InHeader("ss_v_parameterization"),
            {{"true", kVPrediction}, {"false", kEpsilonPrediction}});
    Collect(zero_snrs_, InHeader("ss_zero_terminal_snr"), kBooleanSpellings);

    // Most names of an architecture imply nothing.
    const Meanings implied = {{"stable-diffusion-v2-512", kEpsilonPrediction},
                              {"stable-diffusion-v2-768-v", kVPrediction},
                              {"sd_v1_v", kVPrediction},
                              {"sd_v2_v", kVPrediction}};
    for (const char* key : {"modelspec.architecture", "ss_base_model_version"}) {
      const std::optional<Statement> name = InHeader(key);
      if (name && implied.contains(name->value)) Collect(predictions_, name, implied);
      if (!name || name->value != "stable-diffusion-xl-turbo-v1") continue;
      // All in which SDXL-Turbo's configuration differs from SDXL's.
      Amend("scheduler", "_class_name", R"("EulerAncestralDiscreteScheduler")");
      Amend("scheduler", "timestep_spacing", R"("trailing")");
      Amend("unet", "sample_size", "64");
    }
    if (const auto resolution = InHeader("modelspec.resolution")) ReadResolution(*resolution);
  }

  // A UNet's configuration knows only a square, so this takes the one of the same area.
  void ReadResolution(const Statement& resolution) {
    constexpr int kPixelsPerLatent = 8;
    const std::vector<std::string> sides = absl::StrSplit(resolution.value, absl::ByAnyChar("x,"));
    const auto read = [](const std::string& text, int& side) {
      return absl::SimpleAtoi(text, &side) && side >= kPixelsPerLatent && side <= 1 << 14;
    };
    int width = 0;
    int height = 0;
    if (sides.size() > 2 || !read(sides.front(), width) || !read(sides.back(), height))
      return Doubt(resolution, "must be WIDTHxHEIGHT");
    Amend("unet", "sample_size",
          std::to_string(std::lround(std::sqrt(width * height) / kPixelsPerLatent)));
  }

  void ReadYaml(const std::filesystem::path& path) {
    yaml_.emplace(path);
    yaml_name_ = path.filename().string();
    if (!yaml_->Has("model.params")) {
      declared_.doubts.push_back(yaml_name_ +
                                 " beside it is no model's configuration, which has model.params");
      return;
    }
    const std::optional<Statement> parameterization = InYaml("parameterization");
    const std::optional<Statement> scaling = ClassInYaml("denoiser_config.params.scaling_config");
    Collect(predictions_, parameterization, kPredictionSpellings);
    Collect(predictions_, scaling,
            {{"epsscaling", kEpsilonPrediction}, {"vscaling", kVPrediction}});
    // One that is misplaced or misspelled must not pass for none.
    if (!parameterization && yaml_->Mentions("parameteri")) {
      declared_.doubts.push_back(
          yaml_name_ + " has a parameterization, but none at model.params.parameterization");
    } else if (!parameterization && !scaling) {
      predictions_.push_back({kEpsilonPrediction, yaml_name_ + ", which has no parameterization"});
    }
    AmendNumber("vae", "scaling_factor", InYaml("scale_factor"), 1000);
    ReadLdmSchedule();
    ReadSgmSchedule();
    // Programs differ on whether an earlier layer's output is normalised.
    const std::optional<Statement> layer = InYaml("cond_stage_config.params.layer");
    if (layer && layer->value == "hidden") Doubt(*layer, "is not implemented (see --clip-skip)");
  }

  // `section` ends in a dot, or is empty. What it leaves out stays as the base model has it.
  void ReadBetas(const std::string& section, const char* count_key) {
    AmendNumber("scheduler", "beta_start", InYaml(section + "linear_start"), 1);
    AmendNumber("scheduler", "beta_end", InYaml(section + "linear_end"), 1);
    AmendNumber("scheduler", "num_train_timesteps", InYaml(section + count_key), 1e5);
  }

  // As SD 1.x and 2.x are configured.
  void ReadLdmSchedule() {
    ReadBetas("", "timesteps");
    const Meanings shapes = {{"linear", R"("scaled_linear")"}, {"sqrt_linear", R"("linear")"}};
    if (const auto shape = Interpret(InYaml("beta_schedule"), shapes))
      Amend("scheduler", "beta_schedule", shape->value);
    Collect(zero_snrs_, InYaml("rescale_betas_zero_snr"), kBooleanSpellings);
    if (yaml_->Has("model.params.given_betas")) Doubt({.origin = "given_betas in " + yaml_name_});
  }

  // As SDXL is.
  void ReadSgmSchedule() {
    const std::string section = "denoiser_config.params.discretization_config";
    for (const auto& [target, implemented] :
         {std::pair(ClassInYaml("denoiser_config"), "discretedenoiser"),
          {ClassInYaml(section), "legacyddpmdiscretization"}}) {
      if (target && target->value != implemented) Doubt(*target);
    }
    ReadBetas(section + ".params.", "num_timesteps");
  }

  // Trainers from before the ztsnr tensor stored the rescaled schedule, whose signal ends at 0, or
  // at about 5e-8. The usual one ends at 0.005.
  void ReadStoredSchedule() {
    const std::string name = "alphas_cumprod";
    if (!file_.tensors.contains(name)) return;
    const auto& stored = file_.tensors.at(name);
    if (stored.dim() != 1 || stored.size(0) == 0) return;
    const at::Tensor shares =
        Checkpoint::Of(file_.Under(name))->Read(name, stored.sizes(), at::kFloat, {});
    if (shares[-1].item<float>() < 1e-6F) zero_snrs_.push_back({"true", "its " + name + " tensor"});
  }

  const WeightFiles& file_;
  std::optional<YamlFile> yaml_;
  std::string yaml_name_;
  std::vector<Claim> predictions_;
  std::vector<Claim> zero_snrs_;
  Declarations declared_;
};

}  // namespace

Declarations ReadDeclarations(const WeightFiles& file) { return DeclarationReader(file).Read(); }

}  // namespace tessera::models
