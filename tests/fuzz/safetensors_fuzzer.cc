// Any file gives either a ModelError or tensors whose every byte can be read.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "tests/fuzz/require.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::weights {
namespace {

void ReadEveryTensor(std::string_view file) {
  static const int kInput = memfd_create("input", 0);
  REQUIRE(ftruncate(kInput, 0) == 0);
  REQUIRE(pwrite(kInput, file.data(), file.size(), 0) == std::ssize(file));
  TensorMap tensors;
  try {
    tensors = OpenSafetensors("/proc/self/fd/" + std::to_string(kInput));
  } catch (const ModelError&) {
    return;
  }
  for (const auto& [name, stored] : tensors) {
    const at::Tensor tensor = Load(stored);
    REQUIRE(tensor.is_contiguous());
    REQUIRE(tensor.nbytes() <= file.size());
    if (tensor.numel() == 0) continue;
    // Read here, since LibTorch's own loops are not instrumented.
    const auto* bytes = static_cast<const volatile char*>(tensor.const_data_ptr());
    REQUIRE(reinterpret_cast<uintptr_t>(bytes) % tensor.element_size() == 0);
    for (size_t i = 0; i < tensor.nbytes(); ++i) [[maybe_unused]]
      const char byte = bytes[i];
  }
}

// The file whose header is the first line of `text` and whose data is the rest.
std::string WithHeaderSize(std::string_view text) {
  const uint64_t size = std::min(text.find('\n'), text.size());
  std::string file(reinterpret_cast<const char*>(&size), sizeof size);
  file.append(text.substr(0, size));
  if (size < text.size()) file.append(text.substr(size + 1));
  return file;
}

}  // namespace
}  // namespace tessera::weights

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  tessera::weights::ReadEveryTensor(input);
  // Few mutations leave a header's size right, so the input is also tried with it filled in.
  tessera::weights::ReadEveryTensor(tessera::weights::WithHeaderSize(input));
  return 0;
}
