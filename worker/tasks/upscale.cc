#include "worker/tasks/upscale.h"

#include <algorithm>
#include <array>

namespace tessera::tasks {

at::Tensor Upscaled(const at::Tensor& image, Extent extent, const std::string& upscaler) {
  const int64_t height = image.size(1);
  const int64_t width = image.size(2);
  const std::array<int64_t, 2> cover = {std::max(extent.height, height * extent.width / width),
                                        std::max(extent.width, width * extent.height / height)};
  at::Tensor planes = image.permute({0, 3, 1, 2});
  if (upscaler == "latent-bicubic") {
    planes = at::upsample_bicubic2d(planes, cover, /*align_corners=*/false);
  } else if (upscaler == "latent-nearest") {
    planes = at::upsample_nearest2d(planes, cover);
  } else if (upscaler == "latent-nearest-exact") {
    planes = at::_upsample_nearest_exact2d(planes, cover);
  } else {
    planes = at::upsample_bilinear2d(planes, cover, /*align_corners=*/false);
  }
  return planes.narrow(2, (cover[0] - extent.height) / 2, extent.height)
      .narrow(3, (cover[1] - extent.width) / 2, extent.width)
      .permute({0, 2, 3, 1})
      .contiguous();
}

}  // namespace tessera::tasks
