#include "server/requests/uploads.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/base/limits.h"
#include "common/media/image.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

absl::Status CheckStart(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                        v1::Settings& settings) {
  if (model.needs_mask() && (request.image().empty() || request.mask().empty())) {
    return Invalid("this model only inpaints: give an image and a mask");
  }
  if (request.image().empty()) {
    if (!request.mask().empty()) return Invalid("mask: needs an image");
    return request.has_strength() ? Invalid("strength: needs an image") : absl::OkStatus();
  }
  if (!model.has_default_inpaint_strength())
    return Invalid("image: this model cannot start from one");
  const float fallback =
      request.mask().empty() ? model.default_strength() : model.default_inpaint_strength();
  settings.set_strength(request.has_strength() ? request.strength() : fallback);
  return CheckRange("strength", settings.strength(), 0.001F, 1.0F);
}

absl::Status CheckControls(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  absl::Status status = CheckRange("number of controls", request.controls_size(), 0, kMaxControls);
  for (const v1::Control& control : request.controls()) {
    status.Update(CheckChoice("control", control.name(), model.controlnets()));
    status.Update(CheckRange("control scale", control.scale(), -kMaxScale, kMaxScale));
  }
  return status;
}

// Decodes one image at a time, since each may take 200 MB until it is scaled.
class ImageReader {
 public:
  ImageReader(const v1::GenerateRequest& request, const v1::Limits& limits, v1::Settings& settings,
              const std::function<bool()>& is_cancelled)
      : request_(request), limits_(limits), settings_(settings), is_cancelled_(is_cancelled) {}

  absl::Status CheckSizeOnce() {
    if (std::exchange(has_size_, true)) return absl::OkStatus();
    return CheckSize({settings_.height(), settings_.width()}, limits_.size_multiple(),
                     limits_.max_pixels());
  }

  absl::Status Read(const std::string& field, const std::string& file, std::string& pixels,
                    bool is_mask = false) {
    if (is_cancelled_ && is_cancelled_()) return absl::CancelledError();
    const absl::StatusOr<media::Raster> raster =
        (is_mask ? media::DecodeMask : media::DecodeRgb)(file, limits_.max_upload_pixels());
    if (!raster.ok()) return Invalid(field, ": ", raster.status().message());
    if (!has_size_) {
      const auto floor = [&](int64_t side) {
        return static_cast<int32_t>(side - side % limits_.size_multiple());
      };
      if (!request_.has_width()) settings_.set_width(floor(raster->extent.width));
      if (!request_.has_height()) settings_.set_height(floor(raster->extent.height));
    }
    if (absl::Status status = CheckSizeOnce(); !status.ok()) return status;
    pixels = media::Resize(*raster, {settings_.height(), settings_.width()}).pixels;
    return absl::OkStatus();
  }

 private:
  const v1::GenerateRequest& request_;
  const v1::Limits& limits_;
  v1::Settings& settings_;
  const std::function<bool()>& is_cancelled_;
  bool has_size_ = false;
};

}  // namespace

absl::Status ReadUploads(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                         Order& order, const std::function<bool()>& is_cancelled) {
  absl::Status status = CheckStart(request, model, order.settings);
  status.Update(CheckControls(request, model));
  worker::v1::Extras& extras = order.extras;
  ImageReader reader(request, model.limits(), order.settings, is_cancelled);
  if (status.ok() && !request.image().empty())
    status = reader.Read("image", request.image(), *extras.mutable_image());
  if (status.ok() && !request.mask().empty()) {
    status = reader.Read("mask", request.mask(), *extras.mutable_mask(), /*is_mask=*/true);
    if (std::ranges::none_of(extras.mask(), [](unsigned char grey) { return grey >= 128; })) {
      status.Update(Invalid("mask: has no white part, and so nothing would be painted"));
    }
  }
  for (int i = 0; status.ok() && i < request.controls_size(); ++i) {
    const v1::Control& given = request.controls(i);
    v1::Control& control = *extras.add_controls();
    control.set_name(given.name());
    control.set_scale(given.has_scale() ? given.scale() : 1);
    status =
        reader.Read("image of control " + given.name(), given.image(), *control.mutable_image());
  }
  return status.ok() ? reader.CheckSizeOnce() : status;
}

}  // namespace tessera::server
