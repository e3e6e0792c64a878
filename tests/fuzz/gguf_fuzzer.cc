// Any file gives either a ModelError or tensors that decode within their own bytes.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <string>

#include "tests/fuzz/require.h"
#include "worker/weights/gguf.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int kInput = memfd_create("input", 0);
  const auto bytes = static_cast<int64_t>(size);
  REQUIRE(ftruncate(kInput, 0) == 0);
  REQUIRE(pwrite(kInput, data, size, 0) == bytes);
  tessera::weights::TensorMap tensors;
  try {
    tensors = tessera::weights::OpenGguf("/proc/self/fd/" + std::to_string(kInput));
  } catch (const tessera::weights::ModelError&) {
    return 0;
  }
  int64_t values = 0;
  for (const auto& [name, stored] : tensors) values += tessera::weights::Load(stored).numel();
  REQUIRE(values <= 2 * bytes);  // No format has fewer than 4 bits to a value.
  return 0;
}
