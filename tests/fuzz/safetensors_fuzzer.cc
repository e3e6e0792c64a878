// Any file gives either a ModelError or tensors whose every byte can be read.
#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "tests/fuzz/require.h"
#include "worker/weights/mapped_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors.h"

namespace tessera::weights {
namespace {

std::string_view file_contents;

void ReadEveryTensor(std::string_view file) {
  file_contents = file;
  TensorMap tensors;
  try {
    tensors = MapSafetensors("input");
  } catch (const ModelError&) {
    return;
  }
  for (const auto& [name, tensor] : tensors) {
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

// Stands in for mapped_file.cc. AddressSanitizer knows where a heap block ends, but not a mapping.
MappedFile::MappedFile(const std::filesystem::path&) : size_(file_contents.size()) {
  char* copy = new char[size_];
  file_contents.copy(copy, size_);
  data_.reset(copy, std::default_delete<const char[]>());
}

}  // namespace tessera::weights

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  tessera::weights::ReadEveryTensor(input);
  // Few mutations leave a header's size right, so the input is also tried with it filled in.
  tessera::weights::ReadEveryTensor(tessera::weights::WithHeaderSize(input));
  return 0;
}
