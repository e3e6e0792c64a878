#include "worker/tasks/png.h"

#include <spng.h>

#include <cstdlib>
#include <memory>

namespace tessera::tasks {

std::string EncodePng(const at::Tensor& rgb) {
  const auto check = [](int error) { TORCH_CHECK(error == 0, "PNG: ", spng_strerror(error)); };
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> context(spng_ctx_new(SPNG_CTX_ENCODER),
                                                               spng_ctx_free);
  spng_ihdr header = {.width = static_cast<uint32_t>(rgb.size(1)),
                      .height = static_cast<uint32_t>(rgb.size(0)),
                      .bit_depth = 8,
                      .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
  check(spng_set_ihdr(context.get(), &header));
  check(spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1));
  // The client waits for this, so speed counts for more than size.
  check(spng_set_option(context.get(), SPNG_IMG_COMPRESSION_LEVEL, 1));
  check(spng_set_option(context.get(), SPNG_FILTER_CHOICE, SPNG_FILTER_CHOICE_UP));
  check(spng_encode_image(context.get(), rgb.const_data_ptr(), rgb.nbytes(), SPNG_FMT_PNG,
                          SPNG_ENCODE_FINALIZE));
  size_t size = 0;
  int error = 0;
  const std::unique_ptr<void, void (*)(void*)> png(
      spng_get_png_buffer(context.get(), &size, &error), std::free);
  check(error);
  return {static_cast<const char*>(png.get()), size};
}

}  // namespace tessera::tasks
