#include "worker/engine/frames.h"

#include <chrono>
#include <string>
#include <utility>

#include "common/media/composite.h"

namespace tessera::engine {
namespace {

// rgb: [height, width, 3].
absl::StatusOr<std::string> EncodeFrame(const at::Tensor& rgb, const worker::v1::Overlay* overlay,
                                        const media::Encoding& encoding) {
  const uint8_t* const pixels = rgb.const_data_ptr<uint8_t>();
  const Extent extent = {rgb.size(0), rgb.size(1)};
  if (overlay == nullptr) return media::Encode(pixels, extent, encoding);
  media::Raster whole = {{overlay->size().height(), overlay->size().width()}, 3, overlay->image()};
  media::LayOver(
      {extent, 3, std::string(pixels, pixels + rgb.numel())},
      {overlay->top(), overlay->left(), {overlay->box().height(), overlay->box().width()}},
      overlay->mask(), whole);
  return media::Encode(reinterpret_cast<const uint8_t*>(whole.pixels.data()), whole.extent,
                       encoding);
}

}  // namespace

void Frames::Download(const at::Tensor& decoded, Device& device) {
  const at::Tensor values = decoded.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  const auto download = [](const at::Tensor& tensor) {
    return tensor.to(tensor.options().device(at::kCPU), /*non_blocking=*/true);
  };
  finite = download(values.sum().isfinite());
  // In place, since after tiles this is the largest tensor.
  rgb =
      download(values.div_(2).add_(0.5).clamp_(0, 1).mul_(255).round_().to(at::kByte).contiguous());
  end = device.Mark();
}

void Frames::Encode(const std::function<void(EncodedImage)>& take) const {
  const EncodedImage common = {
      .job = job, .decode_seconds = end->AwaitSecondsSince(*start), .preview_steps = preview_steps};
  if (!finite.item<bool>()) {
    EncodedImage failed = common;
    failed.error =
        "the model's output is not finite: lower the guidance, or serve with --dtype bf16 or fp32";
    return take(failed);
  }
  for (int i = 0; i < rgb.size(0); ++i) {
    const auto began = std::chrono::steady_clock::now();
    absl::StatusOr<std::string> file = EncodeFrame(rgb[i], overlay.get(), encoding);
    EncodedImage image = common;
    image.frame = first + i;
    image.error = std::string(file.status().message());
    image.file = std::move(file).value_or("");
    image.image_encode_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    take(std::move(image));
  }
}

}  // namespace tessera::engine
