#include "worker/training/tasks/text_files.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "worker/training/errors.h"
#include "worker/training/layers/autograd.h"
#include "worker/training/layers/new_weights.h"
#include "worker/training/tasks/outputs.h"
#include "worker/weights/folder_source.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kByteTokens = 256;
constexpr const char* kEndOfText = "<|endoftext|>";
constexpr models::Gpt2Spec kSmallGpt2 = {
    .vocabulary = kByteTokens + 1, .positions = 256, .channels = 256, .layers = 4};
constexpr int64_t kUsualHeadSize = 64;

// As in the paper, what joins the residual stream is scaled by the number of such layers.
Normal NewGpt2Weight(int64_t layers, const std::string& name, at::IntArrayRef shape) {
  if (shape.size() == 1) return {.mean = name.ends_with("weight") ? 1.0 : 0.0};
  return {.deviation = 0.02 / (name.ends_with("c_proj.weight") ? std::sqrt(2 * layers) : 1)};
}

void WriteJson(const fs::path& file, const nlohmann::json& value) {
  WriteModelText(file, value.dump(2) + "\n");
}

void WriteByteTokenizer(const fs::path& folder) {
  nlohmann::json vocabulary = {{kEndOfText, kByteTokens}};
  for (int byte = 0; byte < kByteTokens; ++byte) vocabulary[models::TokenOfByte(byte)] = byte;
  WriteJson(folder / "vocab.json", vocabulary);
  WriteModelText(folder / "merges.txt", "#version: 0.2\n");
  WriteJson(folder / "tokenizer_config.json", {{"tokenizer_class", "GPT2Tokenizer"}});
}

nlohmann::json ConfigOfNew(const models::TextModel& model) {
  const int64_t end = model.tokenizer ? model.tokenizer->end_token() : kByteTokens;
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"vocab_size", model.spec.vocabulary},
          {"n_positions", model.spec.positions},
          {"n_embd", model.spec.channels},
          {"n_head", model.spec.heads},
          {"n_layer", model.spec.layers},
          {"bos_token_id", end},
          {"eos_token_id", end}};
}

// The inverse of reading through Gpt2Naming.
weights::TensorMap InTransformersForm(const weights::TensorMap& learned) {
  std::map<std::string, std::map<weights::Packing, at::Tensor>> parts;
  for (const auto& [name, tensor] : learned) {
    const weights::StoredName stored = models::Gpt2Naming(name).front();
    parts[stored.key][stored.packing] = stored.is_transposed ? tensor.t() : tensor;
  }
  weights::TensorMap tensors;
  for (const auto& [key, by_packing] : parts) {
    Tensors in_order;
    for (const auto& [packing, tensor] : by_packing) in_order.push_back(tensor);
    tensors[key] = at::cat(in_order, -1);
  }
  return tensors;
}

}  // namespace

models::TextModel OpenOrMakeGpt2(const Options& options) {
  const TextShape& shape = options.text;
  if (!shape.is_new()) return models::OpenTextModel(options.files);
  models::TextModel model = {.spec = kSmallGpt2};
  if (!options.files.model.empty()) {
    model = models::OpenTextModel({.model = options.files.model, .random_weights = true});
  }
  const int64_t width = shape.width.value_or(model.spec.channels);
  const bool keeps_heads = model.spec.heads > 0 && !shape.width;
  int64_t usual_heads = std::max<int64_t>(1, width / kUsualHeadSize);
  while (width % usual_heads != 0) --usual_heads;
  const int64_t heads = shape.heads.value_or(keeps_heads ? model.spec.heads : usual_heads);
  if (width % heads != 0) Fail("--heads ", heads, ": must divide --width ", width);
  model.spec = {.vocabulary = model.spec.vocabulary,
                .positions = shape.sequence.value_or(model.spec.positions),
                .channels = width,
                .hidden_channels = 4 * width,
                .heads = heads,
                .layers = shape.depth.value_or(model.spec.layers)};
  model.weights = NewWeights(options.seed, std::bind_front(NewGpt2Weight, model.spec.layers));
  model.network = models::DescribeGpt2(model.spec);
  model.shapes = nn::Measure(model.network, model.weights);
  return model;
}

std::vector<int64_t> TokensOf(const models::TextModel& model, const std::string& text) {
  if (model.tokenizer) return model.tokenizer->Encode(text);
  std::vector<int64_t> tokens;
  for (const absl::string_view document : absl::StrSplit(text, kEndOfText)) {
    for (const char byte : document) tokens.push_back(static_cast<uint8_t>(byte));
    tokens.push_back(kByteTokens);
  }
  tokens.pop_back();
  return tokens;
}

FileCopies CopiedGpt2Files(const Options& options, const models::TextModel& model) {
  if (!model.tokenizer) return {};
  return ModelFilesIn(weights::Locate(options.files.model), "", /*with_weights=*/false);
}

void WriteGpt2(const Options& options, const models::TextModel& model,
               const weights::TensorMap& learned) {
  WriteFolder(options.out, CopiedGpt2Files(options, model), [&](const fs::path& folder) {
    if (!model.tokenizer) WriteByteTokenizer(folder);
    if (options.text.is_new()) WriteJson(folder / "config.json", ConfigOfNew(model));
    WriteModelWeights(folder / "model.safetensors", InTransformersForm(learned));
  });
}

}  // namespace tessera::training
