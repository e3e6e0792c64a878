#include "server/requests/image_prompts.h"

#include "common/media/image.h"
#include "server/requests/checks.h"

namespace tessera::server {

absl::Status DecodeImagePrompt(int index, const v1::ModelInfo& model,
                               v1::GenerateRequest& request) {
  const auto raster =
      media::DecodeRgb(request.references(index), model.limits().max_upload_pixels());
  if (!raster.ok()) {
    return Invalid("references: file ", index + 1, " of ", request.references_size(), ": ",
                   raster.status().message());
  }
  media::Raster square = media::Resize(*raster, Extent::Square(model.reference_side()));
  request.mutable_references(index)->swap(square.pixels);
  return absl::OkStatus();
}

}  // namespace tessera::server
