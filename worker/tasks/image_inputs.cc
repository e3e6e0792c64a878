#include "worker/tasks/image_inputs.h"

#include "worker/tasks/diffusion_task.h"

namespace tessera::tasks {

ImageInputs::ImageInputs(const models::DiffusionModel& model, const at::TensorOptions& options)
    : options_(options),
      encoder_dtype_(AutoencoderDtype(model.autoencoder.overflows_fp16, options)),
      scaling_factor_(model.autoencoder.scaling_factor),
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

at::Tensor ImageInputs::Upload(const Request& request, const std::string& bytes) const {
  const at::Tensor host =
      at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte);
  const at::Tensor image = kernels::Upload(host, options_.device()).to(at::kFloat) / 255;
  return image.view({1, request.settings.height, request.settings.width, -1});
}

DiffusionJob::Encoded ImageInputs::Encode(const Request& request, const at::Tensor& image) const {
  const at::Tensor encoded =
      encoder_->Forward(image.to(encoder_dtype_), request.encoder_tile_values);
  const std::vector<at::Tensor> halves = encoded.to(at::kFloat).chunk(2, 3);
  return {halves[0] * scaling_factor_, (halves[1].clamp(-30, 20) / 2).exp() * scaling_factor_};
}

DiffusionJob::Source ImageInputs::SourceOf(const Request& request) const {
  if (request.image.empty()) return {};
  const at::Tensor image = Upload(request, request.image) * 2 - 1;
  DiffusionJob::Source source;
  if (!only_inpaints_ || request.settings.strength < 1) source.image = Encode(request, image);
  if (request.mask.empty()) return source;
  const at::Tensor mask = (Upload(request, request.mask) >= 0.5).to(at::kFloat);
  const int64_t stride = int64_t{1} << latent_level_;
  source.mask =
      mask.slice(1, 0, std::nullopt, stride).slice(2, 0, std::nullopt, stride).contiguous();
  if (only_inpaints_) source.masked = Encode(request, image * (1 - mask));
  return source;
}

at::Tensor ImageInputs::HintOf(const Request& request, const ControlUse& control) const {
  return hint_embedders_.at(control.name)
      .Forward(Upload(request, control.rgb).to(options_), request.encoder_tile_values);
}

}  // namespace tessera::tasks
