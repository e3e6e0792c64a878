// After Ye et al., 2023: each of a UNet's cross-attentions also attends to reference images.
#pragma once

#include "worker/models/diffusion_model.h"
#include "worker/weights/weight_files.h"

namespace tessera::models {

// The parts that it adds to a model. Its keys' and values' layers count as the UNet's.
inline constexpr char kImageEncoderPart[] = "image_encoder";
inline constexpr char kImageProjectionPart[] = "image_proj";

bool IsIpAdapter(const weights::WeightFiles& file);

// Gives `files.ip_adapter` to a model whose UNet has this configuration and is not yet measured. A
// row has further conditioning only if its request has references. Throws ModelError.
void AddIpAdapter(DiffusionModel& model, const weights::Config& unet, const ModelFiles& files,
                  bool prefer_fp16);

}  // namespace tessera::models
