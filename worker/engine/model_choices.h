// What a set-up leaves open until the model is known.
#pragma once

#include "common/topology/planner/memory.h"
#include "worker/engine/messages.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

// `given`, with the model's dtype if that was left to it. This does not depend on the card, since
// all ranks must agree.
Setup WithModelsDtype(Setup given, const tasks::ModelSpec& model);

// What the task of a rank that starts would take of the device, found without touching one.
int64_t TaskWeightBytes(const tasks::ModelSpec& model, at::ScalarType dtype, bool text_on_host);

// Whether a first stage that has `free_bytes` once its backbones are loaded has room for the text
// encoders too, by the model's default request. `stage` lacks only its room.
bool HasRoomForTextEncoders(const tasks::ModelSpec& model, const Setup& setup,
                            planner::StageShape stage, int64_t free_bytes);

}  // namespace tessera::engine
