#include "worker/engine/stage_shape.h"

#include <algorithm>

#include <ATen/Parallel.h>
#include <ATen/native/ConvUtils.h>

#include "worker/tasks/diffusion_task.h"

namespace tessera::engine {
namespace {

// So it is on a CPU for which oneDNN lacks the dtype.
bool ConvolutionsUnfold(const at::TensorOptions& options) {
  const std::vector<c10::SymInt> ones(2, 1);
  const std::vector<c10::SymInt> zeros(2, 0);
  return options.device().is_cpu() &&
         at::native::select_conv_backend(at::empty({2, 8, 8, 8}, options),
                                         at::empty({8, 8, 3, 3}, options), std::nullopt, ones, ones,
                                         ones, /*transposed=*/false, zeros, /*groups=*/1,
                                         std::nullopt) != at::native::ConvBackend::Mkldnn;
}

}  // namespace

planner::StageShape ShapeOfStage(const tasks::ModelSpec& model, SegmentRange range,
                                 const at::TensorOptions& options, bool is_fused) {
  // cuBLAS's and cuDNN's; and on a CPU, a thread's block of attention scores.
  constexpr int64_t kGpuWorkspaceBytes = 128 << 20;
  constexpr int64_t kThreadWorkspaceBytes = 1 << 20;
  const auto backend_of = [&](const at::TensorOptions& own) {
    return planner::Backend{own.device().is_cpu(), is_fused, ConvolutionsUnfold(own),
                            static_cast<int64_t>(own.dtype().itemsize())};
  };
  planner::StageShape shape = {
      .denoiser = static_cast<const NetworkShape&>(model.backbone().network),
      .range = range,
      .decoder = static_cast<const NetworkShape&>(model.decoder->network),
      .encoder = model.encoder,
      .hint_embedders = model.hint_embedders,
      .backend = backend_of(options),
      .vae_backend =
          backend_of(options.dtype(tasks::AutoencoderDtype(model.decoder_overflows_fp16, options))),
      .workspace_bytes = options.device().is_cpu() ? kThreadWorkspaceBytes * at::get_num_threads()
                                                   : kGpuWorkspaceBytes};
  for (const auto& [name, control] : model.controls)
    shape.controls[name] = static_cast<const NetworkShape&>(control.network);
  return shape;
}

}  // namespace tessera::engine
