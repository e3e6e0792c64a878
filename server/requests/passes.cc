#include "server/requests/passes.h"

#include <array>
#include <cmath>

#include "common/base/limits.h"
#include "common/job/job_spec.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

absl::Status CheckHires(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (!HasHires(request)) {
    const char* stray = request.has_hires_strength() ? "hires_strength"
                        : request.has_hires_steps()  ? "hires_steps"
                                                     : "hires_upscaler";
    if (!request.has_hires_strength() && !request.has_hires_steps() &&
        request.hires_upscaler().empty())
      return absl::OkStatus();
    return Invalid(stray, ": needs hires_scale, or a size for the second pass");
  }
  if (model.task() != v1::TASK_IMAGE) return Invalid("hires fix: is for still images");
  if (!request.mask().empty())
    return Invalid("hires fix: takes no mask (for more detail there, give mask_padding)");
  absl::Status status;
  if (request.has_hires_scale())
    status = CheckRange("hires_scale", request.hires_scale(), 1.0F, kMaxHiresScale);
  status.Update(CheckRange("hires_steps", request.hires_steps(), 1, model.limits().max_steps()));
  // Its steps are the last of a schedule of steps / strength.
  const float least =
      std::ceil(static_cast<float>(request.hires_steps()) * 1000 / kMaxSteps) / 1000;
  status.Update(CheckRange("hires_strength", request.hires_strength(), least, 1.0F));
  status.Update(CheckChoice(
      "hires_upscaler", request.hires_upscaler(),
      std::array{"latent", "latent-bicubic", "latent-nearest", "latent-nearest-exact"}));
  return status;
}

absl::Status CheckRefiner(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (!request.has_refiner_start()) return absl::OkStatus();
  if (!model.has_refiner())
    return Invalid(
        "refiner_start: this server was started without --refiner, or that does not fit this "
        "model");
  if (request.refiner_start() > 0 && request.refiner_start() < 1) return absl::OkStatus();
  return Invalid("refiner_start ", request.refiner_start(),
                 ": must be above 0 and below 1 (try 0.8)");
}

}  // namespace

absl::Status CheckPasses(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  absl::Status status = CheckHires(request, model);
  status.Update(CheckRefiner(request, model));
  return status;
}

absl::Status SettleHiresSize(v1::GenerateRequest& request, const v1::Limits& limits) {
  if (!HasHires(request)) return absl::OkStatus();
  // As in a web UI, a side overrules the scale.
  double scale = request.hires_scale();
  if (request.has_hires_width() || request.has_hires_height()) request.clear_hires_scale();
  if (request.has_hires_width())
    scale = static_cast<double>(request.hires_width()) / request.width();
  if (request.has_hires_height())
    scale = static_cast<double>(request.hires_height()) / request.height();
  const auto scaled = [&](int32_t side) {
    constexpr double kRounding = 0.01;  // In fp32, 1.05 times 640 is just under 672.
    const auto pixels =
        static_cast<int32_t>(side * std::clamp<double>(scale, 0, kMaxSide) + kRounding);
    return pixels - pixels % limits.size_multiple();
  };
  if (!request.has_hires_width()) request.set_hires_width(scaled(request.width()));
  if (!request.has_hires_height()) request.set_hires_height(scaled(request.height()));

  const auto most = static_cast<int32_t>(kMaxHiresScale);
  absl::Status status =
      CheckRange("hires_width", request.hires_width(), request.width(), most * request.width());
  status.Update(CheckRange("hires_height", request.hires_height(), request.height(),
                           most * request.height()));
  if (!status.ok()) return status;
  status = CheckSize(FinalSizeOf(request), limits.size_multiple(), limits.max_pixels());
  return status.ok() ? status : Invalid("hires fix: ", status.message());
}

}  // namespace tessera::server
