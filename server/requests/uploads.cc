#include "server/requests/uploads.h"

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/media/fit.h"
#include "common/media/image.h"
#include "server/requests/checks.h"
#include "server/requests/image_prompts.h"
#include "server/requests/references.h"
#include "server/requests/start_image.h"

namespace tessera::server {
namespace {

constexpr float kMaxMaskBlur = 1024;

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

// Of an upload that is scaled to the request's size, and gives that the sides which it lacks.
absl::StatusOr<media::Raster> DecodeSized(const std::string& field, const std::string& file,
                                          const v1::Limits& limits, v1::GenerateRequest& request) {
  absl::StatusOr<media::Raster> raster = media::DecodeRgb(file, limits.max_upload_pixels());
  if (!raster.ok()) return Invalid(field, ": ", raster.status().message());
  const auto [height, width] = raster->extent;
  const int64_t least = limits.size_multiple();
  if ((!request.has_width() && width < least) || (!request.has_height() && height < least)) {
    return Invalid(field, ": size ", width, "x", height, ": each side must be at least ", least,
                   " (scale it up, or give a size)");
  }
  if (absl::Status status = TakeSize(raster->extent, limits, request); !status.ok()) return status;
  return raster;
}

absl::Status DecodeStart(const v1::Limits& limits, const std::function<bool()>& is_cancelled,
                         JobSpec& spec) {
  v1::GenerateRequest& request = *spec.mutable_generate();
  if (is_cancelled()) return absl::CancelledError();
  absl::StatusOr<media::Raster> image = DecodeSized("image", request.image(), limits, request);
  if (!image.ok()) return image.status();
  if (request.mask().empty()) return SetStartImage(*std::move(image), std::nullopt, spec);
  if (is_cancelled()) return absl::CancelledError();
  auto mask = media::DecodeMask(request.mask(), limits.max_upload_pixels());
  if (!mask.ok()) return Invalid("mask: ", mask.status().message());
  return SetStartImage(*std::move(image), *std::move(mask), spec);
}

absl::Status CheckResize(const std::string& field, const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  std::vector<std::string> names;
  names.reserve(media::kFittings.size());
  for (const auto& [known, fitting] : media::kFittings) names.push_back(known);
  return CheckChoice(field, name, names);
}

}  // namespace

absl::Status CheckUploadOptions(const v1::GenerateRequest& request) {
  absl::Status status = CheckRange("mask_padding", request.mask_padding(), 0, kMaxSide);
  status.Update(CheckRange("mask_blur", request.mask_blur(), 0.0F, kMaxMaskBlur));
  if (!request.masked_content().empty()) {
    status.Update(
        CheckChoice("masked_content", request.masked_content(), std::array{"original", "fill"}));
  }
  status.Update(CheckResize("resize", request.resize()));
  for (int i = 0; status.ok() && i < request.controls_size(); ++i)
    status = CheckResize("control resize", request.controls(i).resize());
  if (!status.ok() || !request.mask().empty()) return status;

  for (const auto& [field, is_set] : {std::pair("mask_padding", request.has_mask_padding()),
                                      {"mask_blur", request.has_mask_blur()},
                                      {"invert_mask", request.invert_mask()},
                                      {"masked_content", request.masked_content() == "fill"}}) {
    if (is_set) return Invalid(field, ": needs a mask");
  }
  if (request.image().empty() && !request.resize().empty() && request.resize() != "stretch") {
    return Invalid("resize: needs an image",
                   request.controls().empty() ? "" : " (each control has a resize of its own)");
  }
  return absl::OkStatus();
}

absl::Status DecodeUploads(JobSpec& spec, const v1::ModelInfo& model,
                           const std::function<bool()>& is_cancelled) {
  v1::GenerateRequest& request = *spec.mutable_generate();
  const v1::Limits& limits = model.limits();
  const Extent model_size = {model.defaults().height(), model.defaults().width()};
  const auto is_gone = [&] { return is_cancelled && is_cancelled(); };
  absl::Status status =
      request.has_mask_padding() ? TakeSize(model_size, limits, request) : absl::OkStatus();
  // One after another, since each may take 200 MB until it is scaled.
  if (status.ok() && !request.image().empty()) status = DecodeStart(limits, is_gone, spec);
  for (int i = 0; status.ok() && i < request.references_size(); ++i) {
    if (is_gone()) return absl::CancelledError();
    status = model.reference_side() > 0 ? DecodeImagePrompt(i, model, request)
                                        : DecodeReference(i, limits, spec);
  }
  if (!status.ok()) return status;
  for (v1::Control& control : *request.mutable_controls()) {
    if (is_gone()) return absl::CancelledError();
    const absl::StatusOr<media::Raster> image =
        DecodeSized("image of control " + control.name(), control.image(), limits, request);
    if (!image.ok()) return image.status();
    control.set_image(FitControlImage(*image, control.resize(), spec).pixels);
  }
  return TakeSize(model_size, limits, request);
}

}  // namespace tessera::server
