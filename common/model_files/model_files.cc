#include "common/model_files/model_files.h"

#include <filesystem>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "common/model_files/model_fingerprint.h"
#include "common/model_files/model_location.h"

namespace tessera {

std::vector<std::string> ModelFiles::AsFlags() const {
  std::vector<std::string> flags;
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) flags.insert(flags.end(), {flag, value});
  };
  // A name that was taken from a path may be one that cannot be given.
  const bool is_named = !name.empty() && !name.starts_with('.') && !absl::StrContains(name, '=');
  add("--model", is_named ? absl::StrCat(name, "=", model) : model);
  add("--model-config", model_config);
  add("--vae", vae);
  add("--refiner", refiner);
  add("--ip-adapter", ip_adapter);
  add("--image-encoder", image_encoder);
  add("--lora-dir", lora_dir);
  for (const auto& [control, location] : controlnets)
    add("--controlnet", absl::StrCat(control, "=", location));
  if (random_weights) flags.emplace_back("--random-weights");
  return flags;
}

absl::StatusOr<std::string> ModelFiles::Fingerprint() const {
  std::vector<std::pair<std::string, std::string>> parts = {{"", model},
                                                            {"+config:", model_config},
                                                            {"+vae:", vae},
                                                            {"+refiner:", refiner},
                                                            {"+ip-adapter:", ip_adapter},
                                                            {"+image-encoder:", image_encoder}};
  for (const auto& [control, location] : controlnets)
    parts.emplace_back("+" + control + ":", location);
  std::string fingerprint = lora_dir.empty() ? "" : "loras+";
  for (const auto& [label, location] : parts) {
    if (location.empty()) continue;
    const absl::StatusOr<std::filesystem::path> path = LocateModel(location);
    const absl::StatusOr<std::string> digest = path.ok() ? ModelFingerprint(*path) : path.status();
    if (!digest.ok()) return digest.status();
    absl::StrAppend(&fingerprint, label, *digest);
  }
  return fingerprint;
}

std::string ModelFiles::DisplayName() const {
  namespace fs = std::filesystem;
  if (!name.empty()) return name;
  std::error_code none;
  if (!fs::exists(model, none)) return AsUtf8(model);
  if (!fs::is_directory(model, none)) return AsUtf8(fs::path(model).stem());
  // By way of an entry in it, since the folder may be spelled "sdxl/" or ".".
  return AsUtf8(fs::absolute(fs::path(model) / "unet").lexically_normal().parent_path().filename());
}

}  // namespace tessera
