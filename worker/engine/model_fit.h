// How a rank builds its share of a model, and what that will take, found before any of it is read.
#pragma once

#include <cstdint>
#include <optional>

#include "worker/engine/admission.h"
#include "worker/engine/weight_store.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

// In all of these, `setup` has the model's dtype.

// Throws if no team of the layout can run the model.
void CheckLayout(const tasks::ModelSpec& model, const Layout& layout);

// Whether to keep spare copies of the weights, given what is free before any are loaded.
bool MergesAdapters(const Setup& setup, const tasks::ModelSpec& model, bool has_fused_kernels,
                    int64_t free_bytes);

// `options` have all but what the model settles. Their partition and spare copies are the main
// backbone's.
Backbones BuildBackbones(const Setup& setup, const tasks::ModelSpec& model, parallel::Links& links,
                         const parallel::SplitDenoiser::Options& options);

// `options` are the denoiser's.
nn::Weights DecoderWeights(const tasks::ModelSpec& model, const at::TensorOptions& options);

// All but the room. None for a text model.
std::optional<planner::StageShape> ShapeOfBackbones(const tasks::ModelSpec& model,
                                                    const Backbones& backbones,
                                                    const at::TensorOptions& options,
                                                    bool has_fused_kernels);

// For one of several models. It is the same on all the ranks of a pipeline stage.
struct ModelFit {
  bool merges_adapters = false;
  bool text_on_host = false;
  WeightStore::Sizes sizes;                  // On the stage's rank that has most.
  std::optional<planner::StageShape> shape;  // Without its room.
};

// `setup` has the layout of the rank's narrowest team. `room_bytes` is what the stage's ranks have
// free with no model on the device. Throws if the layout cannot run the model, or its weights do
// not fit.
ModelFit FitModel(const Setup& setup, const tasks::ModelSpec& model, at::Device device,
                  bool has_fused_kernels, int64_t room_bytes);

}  // namespace tessera::engine
