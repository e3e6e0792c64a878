#include "server/requests/start_image.h"

#include <algorithm>
#include <utility>

#include "common/media/composite.h"
#include "common/media/fit.h"
#include "server/requests/checks.h"
#include "server/requests/mask_region.h"

namespace tessera::server {
namespace {

using media::Fitting;
using media::Raster;

constexpr int64_t kMaxWebpSide = 16383;
// Of a request's results together. However small the part that is painted, each is encoded whole.
constexpr int64_t kMaxOverlaidPixels = int64_t{1} << 28;

Fitting FittingNamed(const std::string& name) {
  return name.empty() ? Fitting::kStretch : media::kFittings.at(name);
}

// With mask_padding, no other check has seen the results' size.
absl::Status CheckResultSize(Extent size, const v1::GenerateRequest& request) {
  if (request.format() == "webp" && std::max(size.width, size.height) > kMaxWebpSide) {
    return Invalid("format \"webp\": has at most ", kMaxWebpSide,
                   " pixels a side, and the result is ", size.width, "x", size.height,
                   " (try jpeg)");
  }
  if (request.count() * size.pixels() <= kMaxOverlaidPixels) return absl::OkStatus();
  return Invalid("count ", request.count(), ": with mask_padding each result is ", size.width, "x",
                 size.height, ", and together they may have ", kMaxOverlaidPixels, " pixels (try ",
                 kMaxOverlaidPixels / size.pixels(), ")");
}

// Inverts and blurs it.
absl::Status ShapeMask(const v1::GenerateRequest& request, Extent image, Raster& mask) {
  if (request.invert_mask()) {
    for (char& grey : mask.pixels) grey = static_cast<char>(~grey);
  }
  // These count in the image's pixels. Without them one scaling will do, as in diffusers.
  const bool follows_image = request.has_mask_padding() || request.has_mask_blur() ||
                             FittingNamed(request.resize()) != Fitting::kStretch;
  if (follows_image && mask.extent != image) mask = media::Resize(mask, image);
  if (!PaintsAnything(mask)) {
    return Invalid("mask: has no ",
                   request.invert_mask() ? "black part for invert_mask" : "white part",
                   ", and so nothing would be painted");
  }
  BlurMask(request.mask_blur(), mask);
  if (PaintsAnything(mask)) return absl::OkStatus();
  return Invalid("mask_blur ", request.mask_blur(),
                 ": blurs the whole mask away (lower it, or paint wider strokes)");
}

void SetOverlay(Raster image, Raster mask, media::Box box, worker::v1::Overlay& overlay) {
  overlay.mutable_size()->set_height(image.extent.height);
  overlay.mutable_size()->set_width(image.extent.width);
  overlay.set_image(std::move(image.pixels));
  overlay.set_mask(std::move(mask.pixels));
  overlay.set_top(box.top);
  overlay.set_left(box.left);
  overlay.mutable_box()->set_height(box.extent.height);
  overlay.mutable_box()->set_width(box.extent.width);
}

Raster FitRegion(const Raster& raster, media::Box region, Extent size) {
  return media::Fit(media::Crop(raster, region), size, Fitting::kFill);
}

}  // namespace

absl::Status SetStartImage(Raster image, std::optional<Raster> mask, JobSpec& spec) {
  v1::GenerateRequest& request = *spec.mutable_generate();
  const Extent size = SizeOf(request);
  const Fitting fitting = FittingNamed(request.resize());
  if (!mask) {
    request.set_image(media::Fit(image, size, fitting).pixels);
    return absl::OkStatus();
  }

  absl::Status status =
      request.has_mask_padding() ? CheckResultSize(image.extent, request) : absl::OkStatus();
  if (status.ok()) status = ShapeMask(request, image.extent, *mask);
  if (!status.ok()) return status;

  Raster start;
  Raster start_mask;
  if (request.has_mask_padding()) {
    const media::Box region = CropRegion(*mask, request.mask_padding(), size);
    start = FitRegion(image, region, size);
    start_mask = FitRegion(*mask, region, size);
    SetOverlay(std::move(image), *std::move(mask), region, *spec.mutable_overlay());
  } else {
    start = media::Fit(image, size, fitting);
    start_mask = media::Fit(*mask, size, fitting);
    if (request.has_mask_blur())
      SetOverlay(start, start_mask, {.extent = size}, *spec.mutable_overlay());
  }
  if (!PaintsAnything(start_mask)) {
    return Invalid("mask: nothing is left of it at ", size.width, "x", size.height,
                   ", and so nothing would be painted",
                   request.has_mask_padding() ? " (try less mask_padding)" : " (try mask_padding)");
  }
  if (request.masked_content() == "fill") start = media::FillMasked(start, start_mask);
  request.set_image(std::move(start.pixels));
  request.set_mask(std::move(start_mask.pixels));
  return absl::OkStatus();
}

Raster FitControlImage(const Raster& image, const std::string& resize, const JobSpec& spec) {
  const Extent size = SizeOf(spec.generate());
  if (!spec.generate().has_mask_padding()) return media::Fit(image, size, FittingNamed(resize));
  const worker::v1::Overlay& overlay = spec.overlay();
  return FitRegion(media::Fit(image, ResultSizeOf(spec), FittingNamed(resize)),
                   {overlay.top(), overlay.left(), {overlay.box().height(), overlay.box().width()}},
                   size);
}

}  // namespace tessera::server
