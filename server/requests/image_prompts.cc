#include "server/requests/image_prompts.h"

#include <algorithm>

#include "common/media/image.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// As CLIPImageProcessor: the shorter side is scaled to `side`, and the longer cropped to it.
media::Raster CentralSquare(const media::Raster& image, int64_t side) {
  const auto [height, width] = image.extent;
  const int64_t shorter = std::min(height, width);
  const Extent scaled = {side * height / shorter, side * width / shorter};
  return media::ResizePart(
      image, scaled, {(scaled.height - side) / 2, (scaled.width - side) / 2, Extent::Square(side)},
      media::Filter::kBicubic);
}

}  // namespace

absl::Status DecodeImagePrompt(int index, const v1::ModelInfo& model,
                               v1::GenerateRequest& request) {
  const auto raster =
      media::DecodeRgb(request.references(index), model.limits().max_upload_pixels());
  if (!raster.ok()) {
    return Invalid("references: file ", index + 1, " of ", request.references_size(), ": ",
                   raster.status().message());
  }
  media::Raster square = CentralSquare(*raster, model.reference_side());
  request.mutable_references(index)->swap(square.pixels);
  return absl::OkStatus();
}

}  // namespace tessera::server
