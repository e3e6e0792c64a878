#include "worker/models/sd/edm.h"

#include <absl/strings/str_cat.h>

#include "worker/weights/checkpoint.h"
#include "worker/weights/json_text.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

std::vector<double> ReadEdmNumbers(const weights::WeightFiles& file, const std::string& key,
                                   int64_t count) {
  const at::Tensor& stored = file.tensors.at(key);
  if (stored.numel() == count) {
    const at::Tensor values =
        weights::Checkpoint::Of(file.Under(key))->Read(key, stored.sizes(), at::kDouble, {});
    const double* first = values.const_data_ptr<double>();
    if (values.isfinite().all().item<bool>()) return {first, first + count};
  }
  throw weights::ModelError(file.path, absl::StrCat(key, " must be ", count, " finite numbers"));
}

}  // namespace

std::optional<EdmDeclaration> ReadEdmDeclaration(const weights::WeightFiles& file) {
  constexpr int64_t kLatentChannels = 4;
  if (!file.HasUnder("edm_")) return std::nullopt;
  // The values are Playground's.
  weights::Config scheduler = weights::Config::Parse(file.path, R"({
      "_class_name": "EDMDPMSolverMultistepScheduler", "prediction_type": "epsilon",
      "num_train_timesteps": 1000, "sigma_min": 0.002, "sigma_max": 80.0, "sigma_data": 0.5})");
  if (file.tensors.contains("edm_mean") && file.tensors.contains("edm_std")) {
    const auto json = [&](const char* key) {
      return weights::JsonList(ReadEdmNumbers(file, key, kLatentChannels));
    };
    return {{scheduler,
             "its edm_mean and edm_std tensors",
             {{"vae", "latents_mean", json("edm_mean")},
              {"vae", "latents_std", json("edm_std")},
              {"vae", "scaling_factor", "0.5"}}}};
  }
  if (!file.tensors.contains("edm_vpred.sigma_max")) {
    throw weights::ModelError(file.path,
                              "has an EDM noise schedule of a kind that is not implemented (only "
                              "edm_mean with edm_std, or edm_vpred.sigma_max)");
  }
  for (const std::string bound : {"sigma_min", "sigma_max"}) {
    if (const std::string key = "edm_vpred." + bound; file.tensors.contains(key))
      scheduler = scheduler.With(bound, weights::JsonNumber(ReadEdmNumbers(file, key, 1)[0]));
  }
  return {{scheduler.With("prediction_type", R"("v_prediction")")
               .With("sigma_data", "1.0")
               .With("sigma_schedule", R"("exponential")"),
           "its edm_vpred tensors"}};
}

}  // namespace tessera::models
