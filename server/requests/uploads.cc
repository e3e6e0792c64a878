#include "server/requests/uploads.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/limits.h"
#include "common/media/image.h"
#include "server/requests/checks.h"
#include "server/requests/image_prompts.h"
#include "server/requests/references.h"

namespace tessera::server {
namespace {

// Gives the request the sides that it lacks, and checks its size.
absl::Status TakeSize(Extent upload, const v1::Limits& limits, v1::GenerateRequest& request) {
  const auto floor = [&](int64_t side) {
    return static_cast<int32_t>(side - side % limits.size_multiple());
  };
  if (!request.has_width()) request.set_width(floor(upload.width));
  if (!request.has_height()) request.set_height(floor(upload.height));
  return CheckSize(SizeOf(request), limits.size_multiple(), limits.max_pixels());
}

absl::Status DecodeReference(int index, const v1::Limits& limits, JobSpec& spec) {
  v1::GenerateRequest& request = *spec.mutable_generate();
  auto raster = media::DecodeRgb(request.references(index), limits.max_upload_pixels());
  if (raster.ok()) raster = FitReference(*std::move(raster), limits.size_multiple());
  if (raster.ok() && raster->extent.pixels() > limits.max_pixels()) {
    raster = Invalid("has ", raster->extent.pixels(), " pixels, and this server takes at most ",
                     limits.max_pixels(), " (scale it down)");
  }
  if (!raster.ok()) {
    return Invalid("references: file ", index + 1, " of ", request.references_size(), ": ",
                   raster.status().message());
  }
  worker::v1::Size& size = *spec.add_reference_sizes();
  size.set_width(raster->extent.width);
  size.set_height(raster->extent.height);
  // An assignment could keep the file's room.
  request.mutable_references(index)->swap(raster->pixels);
  return TakeSize(raster->extent, limits, request);
}

}  // namespace

absl::Status CheckUploadOptions(const v1::GenerateRequest& request) {
  if (request.mask().empty() && request.has_mask_padding())
    return Invalid("mask_padding: needs a mask");
  return absl::OkStatus();
}

absl::Status DecodeUploads(JobSpec& spec, const v1::ModelInfo& model,
                           const std::function<bool()>& is_cancelled) {
  v1::GenerateRequest& request = *spec.mutable_generate();
  const v1::Limits& limits = model.limits();
  // One at a time, since each may take 200 MB until it is scaled.
  const auto decode = [&](const std::string& field, std::string& upload, const auto& decoder) {
    if (is_cancelled && is_cancelled()) return absl::CancelledError();
    const absl::StatusOr<media::Raster> raster = decoder(upload, limits.max_upload_pixels());
    if (!raster.ok()) return Invalid(field, ": ", raster.status().message());
    const auto [height, width] = raster->extent;
    const int64_t least = limits.size_multiple();
    if ((!request.has_width() && width < least) || (!request.has_height() && height < least)) {
      return Invalid(field, ": size ", width, "x", height, ": each side must be at least ", least,
                     " (scale it up, or give a size)");
    }
    absl::Status status = TakeSize(raster->extent, limits, request);
    if (status.ok()) upload = media::Resize(*raster, SizeOf(request)).pixels;
    return status;
  };

  absl::Status status;
  if (!request.image().empty())
    status = decode("image", *request.mutable_image(), media::DecodeRgb);
  if (status.ok() && !request.mask().empty()) {
    status = decode("mask", *request.mutable_mask(), media::DecodeMask);
    if (std::ranges::none_of(request.mask(), [](unsigned char grey) { return grey >= 128; }))
      status.Update(Invalid("mask: has no white part, and so nothing would be painted"));
  }
  for (int i = 0; status.ok() && i < request.references_size(); ++i) {
    if (is_cancelled && is_cancelled()) return absl::CancelledError();
    status = model.reference_side() > 0 ? DecodeImagePrompt(i, model, request)
                                        : DecodeReference(i, limits, spec);
  }
  for (v1::Control& control : *request.mutable_controls()) {
    if (!status.ok()) break;
    status =
        decode("image of control " + control.name(), *control.mutable_image(), media::DecodeRgb);
  }
  if (!status.ok()) return status;
  return TakeSize({model.defaults().height(), model.defaults().width()}, limits, request);
}

}  // namespace tessera::server
