#include "server/requests/uploads.h"

#include <algorithm>
#include <string>

#include "common/base/limits.h"
#include "common/job/job_spec.h"
#include "common/media/image.h"
#include "server/requests/checks.h"

namespace tessera::server {

absl::Status DecodeUploads(v1::GenerateRequest& request, const v1::Limits& limits,
                           const std::function<bool()>& is_cancelled) {
  // One at a time, since each may take 200 MB until it is scaled.
  const auto decode = [&](const std::string& field, std::string& upload, const auto& decoder) {
    if (is_cancelled && is_cancelled()) return absl::CancelledError();
    const absl::StatusOr<media::Raster> raster = decoder(upload, limits.max_upload_pixels());
    if (!raster.ok()) return Invalid(field, ": ", raster.status().message());
    const auto floor = [&](int64_t side) {
      return static_cast<int32_t>(side - side % limits.size_multiple());
    };
    if (!request.has_width()) request.set_width(floor(raster->extent.width));
    if (!request.has_height()) request.set_height(floor(raster->extent.height));
    absl::Status status = CheckSize(SizeOf(request), limits.size_multiple(), limits.max_pixels());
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
  for (v1::Control& control : *request.mutable_controls()) {
    if (!status.ok()) break;
    status =
        decode("image of control " + control.name(), *control.mutable_image(), media::DecodeRgb);
  }
  return status;
}

}  // namespace tessera::server
