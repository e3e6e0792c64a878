#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/models/text_tower.h"

namespace tessera::models {

// Cuts a prompt in `webui` syntax into what CLIP reads at once, as AUTOMATIC1111 does. It holds no
// weights and no files.
class ClipChunker {
 public:
  struct Token {
    int64_t id = 0;
    float weight = 1;
    at::Tensor vector;  // An embedding's, [channels], which then stands in place of the id's.
  };
  using Chunk = std::vector<Token>;  // Without the start, the end and the padding.

  struct Chunked {
    // For each tower, as many as for the others, and at least one.
    std::vector<std::vector<Chunk>> chunks;
    // Every chunk but the last counts as full.
    PromptEncoder::TokenCount count;
  };

  explicit ClipChunker(const std::vector<TextTower>& towers);

  // Throws PromptError.
  Chunked Split(const std::string& text, const PromptEncoder::TextOptions& options) const;

 private:
  struct Tower {
    std::shared_ptr<const ClipTokenizer> tokenizer;
    std::string key;  // In EmbeddingVectors.
    int64_t channels = 0;
  };

  std::vector<Tower> towers_;
  int64_t room_;  // Of a chunk.
};

}  // namespace tessera::models
