#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "worker/models/diffusion_model.h"
#include "worker/nn/host_copy.h"

namespace tessera::tasks {

// What one prompt encoder has lately made of texts, in host memory. The least recently used goes
// first. Ranks need not agree on what they hold, since each encodes alone and a hit has the same
// bits as a miss. Use it from one thread.
class PromptCache {
 public:
  explicit PromptCache(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // As encoder.EncodeText. The tensors are contiguous, and the cache keeps no reference to them.
  nn::Conditioning EncodeText(const models::PromptEncoder& encoder,
                              const std::optional<std::string>& text,
                              const models::PromptEncoder::TextOptions& options);

  // With the texts and the bookkeeping.
  int64_t bytes() const { return bytes_; }

 private:
  struct Key {
    std::optional<std::string> text;
    int clip_skip = 0;
    bool expands_words = true;
    bool is_webui = false;
    std::map<std::string, int64_t> adapter_ids;
    std::map<std::string, std::string> embedding_digests;

    auto operator<=>(const Key&) const = default;
  };
  struct Entry {
    std::map<std::string, nn::HostCopy> tensors;
    int64_t bytes = 0;
    std::list<const Key*>::iterator use;
  };

  void Insert(Key key, const nn::Conditioning& encoded);

  int64_t max_bytes_;
  int64_t bytes_ = 0;
  std::map<Key, Entry> entries_;
  std::list<const Key*> uses_;  // The latest first.
};

}  // namespace tessera::tasks
