#include "server/frontends/openai/images_edit.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/limits.h"
#include "common/media/image.h"
#include "common/media/mask.h"
#include "server/requests/mask_region.h"

namespace tessera::server {
namespace {

// A PNG that is white where the file is transparent, or nothing if no pixel is half so.
absl::StatusOr<std::string> MaskFileOf(const media::Raster& transparency) {
  if (!PaintsAnything(transparency)) return "";
  return media::EncodeMask(transparency);
}

bool ImageDecidesSize(const v1::GenerateRequest& request) {
  return !request.has_width() && !request.has_mask_padding();
}

void PrependReferences(std::vector<std::string> files, v1::GenerateRequest& request) {
  auto& references = *request.mutable_references();
  const int given = references.size();
  for (std::string& file : files) references.Add(std::move(file));
  std::rotate(references.begin(), references.begin() + given, references.end());
}

void SizeForPhoto(Extent photo, const v1::ModelInfo& model, v1::GenerateRequest& request) {
  const v1::Limits& limits = model.limits();
  const int64_t own = int64_t{model.defaults().width()} * model.defaults().height();
  // Half as many again are 1536x1024 to a model of 1024x1024.
  if (photo.pixels() <= std::min(own + own / 2, limits.max_pixels())) return;
  const auto scaled = [&](int64_t side, int64_t other) {
    const double exact = std::sqrt(static_cast<double>(own * side) / static_cast<double>(other));
    const auto pixels = static_cast<int32_t>(std::min<double>(exact, kMaxSide));
    return std::max(limits.size_multiple(), pixels - pixels % limits.size_multiple());
  };
  request.set_width(scaled(photo.width, photo.height));
  request.set_height(scaled(photo.height, photo.width));
}

}  // namespace

absl::Status ReadEditFiles(FieldReader& fields, ImagesOptions& options,
                           v1::GenerateRequest& request) {
  // OpenAI's packages send a list as `image[]`, and forms written by hand repeat `image`.
  const bool has_one_name = fields.Expects("image") != fields.Has("image[]");
  std::vector<std::string> images = fields.List("image");
  for (std::string& image : fields.List("image[]")) images.push_back(std::move(image));
  const std::optional<std::string> mask = fields.Bytes("mask");
  options.has_mask = mask.has_value();
  options.has_several_images = images.size() > 1;
  if (absl::Status status = fields.Finish(); !status.ok()) return status;
  if (!has_one_name) return Invalid("image: give the files either as image or as image[]");
  if (options.has_several_images) {
    PrependReferences(std::move(images), request);
    return absl::OkStatus();
  }

  request.set_image(std::move(images[0]));
  absl::StatusOr<media::Raster> clear;
  if (!mask || ImageDecidesSize(request)) {
    clear = media::DecodeTransparency(request.image(), kMaxUploadPixels);
    if (!clear.ok()) return Invalid("image: ", clear.status().message());
    options.image_size = clear->extent;
  }
  if (mask) clear = media::DecodeTransparency(*mask, kMaxUploadPixels);
  absl::StatusOr<std::string> white = clear.ok() ? MaskFileOf(*clear) : clear.status();
  if (!white.ok()) return Invalid("mask: ", white.status().message());
  if (mask && white->empty())
    return Invalid("mask: has no transparent part, and so nothing would be painted");
  request.set_mask(*std::move(white));
  return absl::OkStatus();
}

absl::Status FitEdit(const v1::ModelInfo& model, const ImagesOptions& options,
                     v1::GenerateRequest& request) {
  const bool has_ip_adapter = model.reference_side() > 0;
  const bool edits_references = model.limits().max_references() > 0 && !has_ip_adapter;
  if (options.has_several_images && !edits_references) {
    return Invalid("image: more than one, and this model edits just one",
                   has_ip_adapter ? " (give those for the IP-Adapter as references)" : "");
  }
  // These two say to start from the image.
  const bool starts_from_it = options.has_mask || request.has_strength();
  if (!edits_references ||
      (starts_from_it && !options.has_several_images && model.has_default_inpaint_strength())) {
    if (ImageDecidesSize(request)) SizeForPhoto(options.image_size, model, request);
    return absl::OkStatus();
  }
  if (starts_from_it) {
    return Invalid(options.has_mask ? "mask" : "strength",
                   ": does not apply to reference images; leave it out, and say in the prompt what "
                   "is to change");
  }
  if (options.has_several_images) return absl::OkStatus();
  std::vector<std::string> lone(1);
  lone[0].swap(*request.mutable_image());
  PrependReferences(std::move(lone), request);
  request.clear_mask();
  return absl::OkStatus();
}

}  // namespace tessera::server
