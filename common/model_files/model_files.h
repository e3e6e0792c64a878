#pragma once

#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

// Where all that a server serves is found. Each is a path, or ORG/NAME in the Hugging Face cache.
// Any but `model` may be empty.
struct ModelFiles {
  std::string model;
  std::string model_config;  // For a single file: the folder with its configuration.
  std::string vae;
  std::map<std::string, std::string> controlnets;  // By the name that requests use.
  std::string lora_dir;
  bool random_weights = false;
  std::string refiner;
  std::string ip_adapter;
  std::string image_encoder;  // The IP-Adapter's, unless that lies beside it.
  std::string name;           // Of `model`, if it was given one.
  // Beside `model`, which is the default. See model_catalog.h.
  std::map<std::string, std::string> other_models;  // By name.
  std::string model_dir;

  bool has_several_models() const { return !other_models.empty() || !model_dir.empty(); }

  // As AddModelFlags reads them.
  std::vector<std::string> AsFlags() const;
  // See ModelFingerprint. LoRAs come and go, so ranks compare those at each use.
  absl::StatusOr<std::string> Fingerprint() const;
  // What the model goes by, with no path.
  std::string DisplayName() const;
};

}  // namespace tessera
