#include "worker/models/sd/clip_chunks.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/prompt/embedding_names.h"
#include "common/prompt/webui_prompt.h"
#include "worker/models/sd/embedding_file.h"

namespace tessera::models {
namespace {

class ChunkFiller {
 public:
  using Chunk = ClipChunker::Chunk;

  ChunkFiller(int64_t room, int64_t comma_id) : room_(room), comma_id_(comma_id) {}

  void AddToken(int64_t id, float weight) {
    if (id != comma_id_) BreakAtCommaIfFull();
    if (std::ssize(open_) >= room_) Break();
    open_.push_back({id, weight});
  }

  // An embedding is never cut.
  void AddEmbedding(const nn::Tensors& vectors, float weight) {
    BreakAtCommaIfFull();
    if (std::ssize(open_) + std::ssize(vectors) > room_) Break();
    for (const at::Tensor& vector : vectors) open_.push_back({0, weight, vector});
  }

  void Break() { chunks_.push_back(std::exchange(open_, {})); }

  int64_t tokens() const { return std::ssize(chunks_) * room_ + std::ssize(open_); }

  std::vector<Chunk> Finish() {
    if (!open_.empty() || chunks_.empty()) Break();
    return std::move(chunks_);
  }

 private:
  void BreakAtCommaIfFull() {
    constexpr int64_t kCommaReach = 20;
    if (std::ssize(open_) < room_) return;
    const auto reach = open_.rbegin() + std::min(kCommaReach, room_);
    const auto comma = std::find_if(open_.rbegin(), reach, [&](const ClipChunker::Token& token) {
      return token.id == comma_id_ && !token.vector.defined();
    });
    if (comma == reach) return;
    Chunk moved(comma.base(), open_.end());
    open_.erase(comma.base(), open_.end());
    Break();
    open_ = std::move(moved);
  }

  int64_t room_;
  int64_t comma_id_;
  std::vector<Chunk> chunks_;
  Chunk open_;
};

}  // namespace

ClipChunker::ClipChunker(const std::vector<TextTower>& towers) : room_(towers[0].tokens() - 2) {
  for (const TextTower& tower : towers) {
    const bool is_sdxl = tower.spec().use != ClipTextEncoder::Use::kLastLayer;
    const char* sdxl_key = tower.spec().pooled_channels > 0 ? "clip_g" : "clip_l";
    towers_.push_back({tower.tokenizer(), is_sdxl ? sdxl_key : "", tower.spec().channels});
  }
}

ClipChunker::Chunked ClipChunker::Split(const std::string& text,
                                        const PromptEncoder::TextOptions& options) const {
  const absl::StatusOr<WebuiPrompt> prompt = WebuiPrompt::Parse(text);
  if (!prompt.ok()) throw PromptError(absl::StrCat("a prompt ", prompt.status().message()));
  EmbeddingNames names;
  for (const auto& [name, file] : options.embeddings) names.Add(name);

  // Each that this text names, by tower. One for another family has none, and its name is text.
  Chunked chunked;
  std::map<std::string, std::vector<nn::Tensors>> embeddings;
  EmbeddingNames fitting;
  const auto read = [&](const std::string& name) {
    std::vector<nn::Tensors>& by_tower = embeddings[name];
    const EmbeddingVectors vectors = ParseEmbedding(name, *options.embeddings.at(name));
    if (const int64_t count = vectors.begin()->second.size(0); count > room_) {
      throw PromptError(absl::StrCat("embedding ", QuotedPart(name), " has ", count,
                                     " vectors, and the text encoder reads ", room_, " at once"));
    }
    if (!std::ranges::all_of(towers_, [&](const Tower& tower) {
          return vectors.contains(tower.key) && vectors.at(tower.key).size(1) == tower.channels;
        })) {
      chunked.count.warnings.push_back(
          absl::StrCat("names the embedding ", QuotedPart(name),
                       ", which is for another family of models, so its name was read as text"));
      return;
    }
    for (const Tower& tower : towers_) by_tower.push_back(vectors.at(tower.key).unbind());
    fitting.Add(name);
  };
  for (const WebuiPrompt::Span& span : prompt->spans) {
    for (const EmbeddingNames::Piece& piece : names.Split(span.text)) {
      if (!piece.name.empty() && !embeddings.contains(piece.name)) read(piece.name);
    }
  }

  size_t most_chunks = 0;
  for (size_t tower = 0; tower < towers_.size(); ++tower) {
    const ClipTokenizer& tokenizer = *towers_[tower].tokenizer;
    ChunkFiller filler(room_, tokenizer.Tokenize(",").back());
    for (const WebuiPrompt::Span& span : prompt->spans) {
      if (span.is_break) filler.Break();
      const auto weight = static_cast<float>(span.weight);
      for (const auto& [words, name] : fitting.Split(span.text)) {
        for (const int64_t id : tokenizer.Tokenize(tokenizer.ExpandMultiVectorWords(words)))
          filler.AddToken(id, weight);
        if (!name.empty()) filler.AddEmbedding(embeddings.at(name)[tower], weight);
      }
    }
    chunked.count.tokens = std::max(chunked.count.tokens, filler.tokens());
    most_chunks = std::max(most_chunks, chunked.chunks.emplace_back(filler.Finish()).size());
  }
  // SDXL's two tokenizers differ over "!".
  for (std::vector<Chunk>& chunks : chunked.chunks) chunks.resize(most_chunks);
  chunked.count.capacity = static_cast<int64_t>(most_chunks) * room_;
  return chunked;
}

}  // namespace tessera::models
