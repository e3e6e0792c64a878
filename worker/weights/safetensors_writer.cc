#include "worker/weights/safetensors_writer.h"

#include <nlohmann/json.hpp>

namespace tessera::weights {
namespace {

std::string HeaderOf(const TensorMap& tensors, const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const int64_t end = offset + tensor.numel() * int64_t{sizeof(float)};
    header[name] = {
        {"dtype", "F32"}, {"shape", tensor.sizes().vec()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that a mapping's elements are aligned.
  return text;
}

}  // namespace

void WriteSafetensors(DraftFile& draft, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata) {
  const std::string header = HeaderOf(tensors, metadata);
  const uint64_t header_bytes = header.size();
  draft.Append({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  draft.Append(header);
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor values = tensor.to(at::kCPU, at::kFloat).contiguous();
    draft.Append({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  draft.Commit();
}

void WriteSafetensors(const std::filesystem::path& path, const TensorMap& tensors,
                      const std::map<std::string, std::string>& metadata) {
  DraftFile draft(path);
  WriteSafetensors(draft, tensors, metadata);
}

}  // namespace tessera::weights
