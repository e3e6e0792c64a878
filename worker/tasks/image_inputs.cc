#include "worker/tasks/image_inputs.h"

#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/upscale.h"

namespace tessera::tasks {

ImageInputs::ImageInputs(const models::DiffusionModel& model, const at::TensorOptions& options)
    : options_(options),
      encoder_dtype_(AutoencoderDtype(model.autoencoder.overflows_fp16, options)),
      scale_(model.autoencoder, {model.WeightsOf("vae"), options.dtype(at::kFloat)}),
      latent_level_(model.autoencoder.latent().level),
      only_inpaints_(model.only_inpaints()) {
  const auto load = [&](const nn::Network& network, const nn::Weights& weights) {
    nn::TiledNetwork built(network, nn::LayerFactory(), weights);
    weight_bytes_ += weights.bytes_read();
    return built;
  };
  if (model.autoencoder.encoder) {
    encoder_ =
        load(*model.autoencoder.encoder, {model.WeightsOf("vae"), options.dtype(encoder_dtype_)});
  }
  for (const auto& [name, control] : model.controlnets) {
    hint_embedders_.emplace(name,
                            load(control.hint_embedder, {model.ControlWeights(name), options}));
  }
}

at::Tensor ImageInputs::Upload(const std::string& bytes, Extent size) const {
  const at::Tensor host =
      at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte);
  const at::Tensor image = kernels::Upload(host, options_.device()).to(at::kFloat) / 255;
  return image.view({1, size.height, size.width, -1});
}

DiffusionJob::Encoded ImageInputs::Encode(const at::Tensor& image, int64_t tile_values) const {
  const at::Tensor encoded = encoder_->Forward(image.to(encoder_dtype_), tile_values);
  const std::vector<at::Tensor> halves = encoded.to(at::kFloat).chunk(2, 3);
  return {scale_.ToDenoiser(halves[0]),
          scale_.SpreadToDenoiser((halves[1].clamp(-30, 20) / 2).exp())};
}

DiffusionJob::Source ImageInputs::SourceOf(const v1::GenerateRequest& request,
                                           int64_t tile_values) const {
  if (request.image().empty()) return {};
  const at::Tensor image = Upload(request.image(), SizeOf(request)) * 2 - 1;
  DiffusionJob::Source source;
  if (!only_inpaints_ || request.strength() < 1) source.image = Encode(image, tile_values);
  if (request.mask().empty()) return source;
  const at::Tensor mask = (Upload(request.mask(), SizeOf(request)) >= 0.5).to(at::kFloat);
  const int64_t stride = int64_t{1} << latent_level_;
  source.mask =
      mask.slice(1, 0, std::nullopt, stride).slice(2, 0, std::nullopt, stride).contiguous();
  if (only_inpaints_) source.masked = Encode(image * (1 - mask), tile_values);
  return source;
}

std::vector<at::Tensor> ImageInputs::ReferencesOf(const JobSpec& spec, int64_t tile_values) const {
  std::vector<at::Tensor> latents;
  for (const Extent size : ReferenceSizes(spec)) {
    const std::string& pixels = spec.generate().references(static_cast<int>(latents.size()));
    latents.push_back(Encode(Upload(pixels, size) * 2 - 1, tile_values).mean);
  }
  return latents;
}

at::Tensor ImageInputs::HintOf(const v1::Control& control, Extent uploaded, Extent size,
                               int64_t tile_values) const {
  at::Tensor image = Upload(control.image(), uploaded);
  if (size != uploaded) image = Upscaled(image, size, "latent-bicubic").clamp_(0, 1);
  return hint_embedders_.at(control.name()).Forward(image.to(options_), tile_values);
}

}  // namespace tessera::tasks
