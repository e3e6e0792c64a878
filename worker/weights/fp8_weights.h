// Safetensors files whose weights are in fp8, as ComfyUI and Black Forest Labs write them.
#pragma once

#include "worker/weights/weight_files.h"

namespace tessera::weights {

// Has fp8 tensors load as fp32, and LAYER.weight multiplied by LAYER.weight_scale or
// LAYER.scale_weight. Takes out the tensors that only describe the quantisation. Throws ModelError,
// with its name, for any other quantisation.
void ResolveFp8Weights(WeightFiles& files);

}  // namespace tessera::weights
