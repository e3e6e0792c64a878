#include "worker/engine/model_choices.h"

#include <utility>

#include "common/job/job_spec.h"
#include "common/topology/planner/text_encoders.h"
#include "worker/nn/dtypes.h"

namespace tessera::engine {

Setup WithModelsDtype(Setup given, const tasks::ModelSpec& model) {
  if (std::exchange(given.model_chooses_dtype, false) && model.prefers_bf16)
    given.dtype = Dtype::kBf16;
  return given;
}

int64_t TaskWeightBytes(const tasks::ModelSpec& model, at::ScalarType dtype, bool text_on_host) {
  return model.load_task(at::dtype(dtype).device(at::kMeta), /*starts=*/true, {text_on_host})
      ->weight_bytes();
}

bool HasRoomForTextEncoders(const tasks::ModelSpec& model, const Setup& setup,
                            planner::StageShape stage, int64_t free_bytes) {
  stage.room_bytes =
      free_bytes - TaskWeightBytes(model, nn::ScalarTypeOf(setup.dtype), /*text_on_host=*/false);
  if (setup.layout.mesh.pipeline == 1)
    stage.room_bytes -= stage.decoder.parameters() * stage.vae_backend.value_bytes;
  return planner::TextEncodersFit(stage, setup.layout,
                                  ShapeOf(ResolveRequest(v1::GenerateRequest(), model.info)));
}

}  // namespace tessera::engine
