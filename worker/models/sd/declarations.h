// How a single file says that it is to be sampled: in marker tensors, in its header, and in the
// original configuration that lies beside it as YAML.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/weights/weight_files.h"

namespace tessera::models {

// Values of diffusers' prediction_type.
inline constexpr const char* kEpsilonPrediction = "epsilon";
inline constexpr const char* kVPrediction = "v_prediction";

struct Claim {
  std::string value;
  std::string origin;  // For people: "its v_pred tensor".
  // An empty tensor that someone added for just this purpose. It holds against all other claims.
  bool is_marker = false;
};

// A value for a key of a component's configuration, as diffusers spells both.
struct Amendment {
  std::string component;
  std::string key;
  std::string json;
};

struct Declarations {
  // Empty if there is no claim, or if claims disagree and none is a marker.
  std::optional<Claim> prediction;
  bool has_zero_snr = false;
  // All else: betas, the latents' scale, the resolution. Of two for one key, the later holds.
  std::vector<Amendment> amendments;
  // Contradictions, and values that are not implemented. Each continues a message that starts with
  // the file's name.
  std::vector<std::string> doubts;
};

// Throws ModelError only for a YAML file that cannot be read.
Declarations ReadDeclarations(const weights::WeightFiles& file);

}  // namespace tessera::models
