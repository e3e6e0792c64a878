#include "worker/tasks/token_job.h"

#include <utility>

namespace tessera::tasks {
namespace {

using PatchOrder = models::Sampling::PatchOrder;

}  // namespace

TokenJob::TokenJob(const JobStart& start, const models::Guidance& guidance,
                   std::vector<SamplingPhase> phases, const at::TensorOptions& denoiser_options,
                   const Packing& packing)
    : DiffusionJob(start, guidance, std::move(phases), denoiser_options),
      packing_(packing),
      options_(denoiser_options.dtype(at::kFloat)) {}

void TokenJob::SetReferences(const std::vector<at::Tensor>& references) {
  const int64_t patch = packing_.patch_size * packing_.patch_size;
  for (int step = 0; step < total_steps(); step += phases()[Locate(step).first].steps) {
    const Shape& latent = LatentAt(step);
    int64_t missing = ExtentAt(step).height - latent.extent.pixels() / patch;
    at::Tensor& rest = rests_.emplace_back();
    if (missing == 0) continue;
    std::vector<at::Tensor> runs;
    for (const at::Tensor& reference : references)
      missing -= runs.emplace_back(Packed(reference)).size(1);
    runs.push_back(at::zeros({1, missing, 1, patch * latent.channels}, options_));
    rest = at::cat(runs, 1);
  }
}

at::Tensor TokenJob::Packed(const at::Tensor& latents) const {
  const int64_t side = packing_.patch_size;
  // [rows, columns, dy, dx, channels].
  at::Tensor patches = latents[0].unflatten(1, {-1, side}).unflatten(0, {-1, side}).transpose(1, 2);
  if (packing_.sampling.patch_order == PatchOrder::kChannelFirst) patches = patches.movedim(4, 2);
  return patches.reshape({1, -1, 1, side * side * latents.size(3)});
}

at::Tensor TokenJob::Unpacked(const at::Tensor& tokens, const Shape& latent) const {
  const int64_t side = packing_.patch_size;
  const auto [height, width] = latent.extent;
  const int64_t rows = height / side;
  const int64_t columns = width / side;
  const at::Tensor own = tokens.flatten(0, -2).narrow(0, 0, rows * columns);
  const at::Tensor patches = packing_.sampling.patch_order == PatchOrder::kChannelFirst
                                 ? own.reshape({rows, columns, -1, side, side}).movedim(2, 4)
                                 : own.reshape({rows, columns, side, side, -1});
  return patches.transpose(1, 2).reshape({1, height, width, latent.channels});
}

at::Tensor TokenJob::Arranged(const at::Tensor& latents, int step) const {
  const at::Tensor& rest = rests_.at(Locate(step).first);
  return rest.defined() ? at::cat({Packed(latents), rest}, 1) : Packed(latents);
}

at::Tensor TokenJob::DrawOnHost(const Shape& latent, at::Generator& generator) const {
  if (!packing_.sampling.draws_packed_noise) return DiffusionJob::DrawOnHost(latent, generator);
  const int64_t side = packing_.patch_size;
  const Shape packed = {{latent.extent.height / side, latent.extent.width / side},
                        side * side * latent.channels};
  return Unpacked(DiffusionJob::DrawOnHost(packed, generator), latent);
}

std::optional<Piece> TokenJob::Advance(at::TensorList predictions, int step) {
  std::vector<at::Tensor> images;
  for (const at::Tensor& prediction : predictions)
    images.push_back(Unpacked(prediction, LatentAt(step)));
  return DiffusionJob::Advance(images, step);
}

std::vector<at::Tensor> TokenJob::Save() const {
  std::vector<at::Tensor> saved = DiffusionJob::Save();
  saved.insert(saved.end(), rests_.begin(), rests_.end());
  return saved;
}

void TokenJob::Restore(const std::vector<at::Tensor>& saved, int completed_steps) {
  TORCH_CHECK(saved.size() > phases().size(), "too few tensors for a saved job: ", saved.size());
  const auto first_rest = saved.end() - std::ssize(phases());
  rests_.assign(first_rest, saved.end());
  DiffusionJob::Restore({saved.begin(), first_rest}, completed_steps);
}

}  // namespace tessera::tasks
