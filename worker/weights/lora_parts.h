// The tensors that a LoRA's file has for one layer, and the update that they stand for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <absl/strings/string_view.h>

#include "worker/weights/config.h"
#include "worker/weights/lora_update.h"

namespace tessera::weights {

// Stored tensors, of which most are undefined. A mid or a t is the core of a Tucker form.
struct LoraParts {
  using Part = at::Tensor LoraParts::*;

  // Takes from the end of a key what names its part. Null if nothing does.
  static Part ConsumeSuffix(absl::string_view& key);

  at::Tensor alpha;
  at::Tensor down, up, mid;
  at::Tensor hada_w1_a, hada_w1_b, hada_t1, hada_w2_a, hada_w2_b, hada_t2;
  at::Tensor lokr_w1, lokr_w1_a, lokr_w1_b, lokr_w2, lokr_w2_a, lokr_w2_b, lokr_t2;
  at::Tensor dora_scale, magnitude_vector;

  bool is_loha() const { return hada_w1_a.defined(); }
  bool is_lokr() const { return lokr_w1.defined() || lokr_w1_a.defined(); }
  bool has_factors() const { return up.defined() || is_loha() || is_lokr(); }
};

// The layer that some parts are for.
struct LoraLayer {
  const std::filesystem::path& file;
  const Config& peft;  // Has the alphas that PEFT's files lack. May be empty.
  std::string component;
  std::string name;
  std::vector<int64_t> shape;  // Of its weight, with all the rows of a fused one.
};

// Reads the parts into memory. A DoRA comes without its sums. Throws ModelError if some are missing
// or do not fit.
LoraUpdate LoadUpdate(const LoraParts& parts, const LoraLayer& layer);

}  // namespace tessera::weights
