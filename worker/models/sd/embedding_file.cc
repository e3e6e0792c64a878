#include "worker/models/sd/embedding_file.h"

#include <cstring>
#include <string_view>
#include <vector>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "common/prompt/webui_prompt.h"
#include "worker/models/prompt_encoder.h"

namespace tessera::models {
namespace {

constexpr char kDamagedEmbedding[] = "is damaged, or not in safetensors format: download it again";

[[noreturn]] void RefuseEmbedding(const std::string& name, const std::string& cause) {
  throw PromptError(absl::StrCat("embedding ", QuotedPart(name), " ", cause));
}

// `data` is what follows the header.
at::Tensor VectorsOfEntry(const std::string& name, const nlohmann::json& entry,
                          std::string_view data) {
  const std::map<std::string, at::ScalarType> types = {
      {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  const auto count = [&](const nlohmann::json& number) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > data.size())
      RefuseEmbedding(name, kDamagedEmbedding);
    return number.get<int64_t>();
  };
  const auto type = types.find(entry.at("dtype").get<std::string>());
  const nlohmann::json& shape = entry.at("shape");
  if (type == types.end() || !shape.is_array() || shape.empty() || shape.size() > 2)
    RefuseEmbedding(name, "does not hold vectors of floating-point numbers");
  const int64_t rows = shape.size() == 2 ? count(shape.front()) : 1;
  const int64_t channels = count(shape.back());
  const int64_t begin = count(entry.at("data_offsets").at(0));
  const int64_t bytes = count(entry.at("data_offsets").at(1)) - begin;
  if (bytes <= 0 || bytes != rows * channels * static_cast<int64_t>(at::elementSize(type->second)))
    RefuseEmbedding(name, kDamagedEmbedding);
  const at::Tensor stored = at::empty({rows, channels}, type->second);
  std::memcpy(stored.data_ptr(), data.data() + begin, bytes);
  at::Tensor vectors = stored.to(at::kFloat);
  if (!vectors.isfinite().all().item<bool>())
    RefuseEmbedding(name, "holds NaN or infinity: its training failed");
  return vectors;
}

}  // namespace

EmbeddingVectors ParseEmbedding(const std::string& name, const std::string& file) try {
  if (file.starts_with("version https://git-lfs"))
    RefuseEmbedding(name, "is a Git LFS pointer: run `git lfs pull`");
  uint64_t header_bytes = 0;
  if (file.size() < sizeof header_bytes) RefuseEmbedding(name, kDamagedEmbedding);
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const std::string_view rest = std::string_view(file).substr(sizeof header_bytes);
  if (header_bytes > rest.size()) RefuseEmbedding(name, kDamagedEmbedding);
  nlohmann::json header = nlohmann::json::parse(rest.substr(0, header_bytes));
  header.erase("__metadata__");
  const std::string_view data = rest.substr(header_bytes);

  EmbeddingVectors vectors;
  for (const char* key : {"clip_l", "clip_g"}) {
    if (header.contains(key)) vectors[key] = VectorsOfEntry(name, header.at(key), data);
  }
  if (vectors.size() == 2 && vectors.at("clip_l").size(0) != vectors.at("clip_g").size(0))
    RefuseEmbedding(name, "has more vectors for one text encoder than for the other");
  if (!vectors.empty()) return vectors;
  if (header.contains("emb_params"))
    return {{"", VectorsOfEntry(name, header["emb_params"], data)}};
  if (header.size() != 1) {
    RefuseEmbedding(name,
                    "is not a textual inversion, which has emb_params, clip_l and clip_g, or one "
                    "tensor (a LoRA goes in --lora-dir)");
  }
  return {{"", VectorsOfEntry(name, header.front(), data)}};
} catch (const nlohmann::json::exception&) {
  RefuseEmbedding(name, kDamagedEmbedding);
}

}  // namespace tessera::models
