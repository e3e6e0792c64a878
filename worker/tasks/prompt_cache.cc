#include "worker/tasks/prompt_cache.h"

#include <utility>

#include "common/base/digest.h"

namespace tessera::tasks {

nn::Conditioning PromptCache::EncodeText(const models::PromptEncoder& encoder,
                                         const std::optional<std::string>& text,
                                         const models::PromptEncoder::TextOptions& options) {
  Key key = {text, options.clip_skip, options.expands_words, options.is_webui};
  for (const auto& [component, adapter] : options.adapters)
    key.adapter_ids[component] = adapter->id();
  for (const auto& [name, file] : options.embeddings)
    key.embedding_digests[name] = ShortDigest(*file);

  nn::Conditioning encoded;
  if (const auto found = entries_.find(key); found != entries_.end()) {
    uses_.splice(uses_.begin(), uses_, found->second.use);
    for (const auto& [name, copy] : found->second.tensors) encoded[name] = copy.Restore();
    return encoded;
  }
  encoded = encoder.EncodeText(text, options);
  for (auto& [name, tensor] : encoded) tensor = tensor.contiguous();
  if (max_bytes_ > 0) Insert(std::move(key), encoded);
  return encoded;
}

void PromptCache::Insert(Key key, const nn::Conditioning& encoded) {
  constexpr int64_t kBookkeepingBytes = 1024;
  Entry entry = {.bytes = kBookkeepingBytes + (key.text ? std::ssize(*key.text) : 0)};
  for (const auto& [name, tensor] : encoded)
    entry.bytes += entry.tensors.try_emplace(name, tensor).first->second.bytes();
  if (entry.bytes > max_bytes_) return;

  bytes_ += entry.bytes;
  for (; bytes_ > max_bytes_; uses_.pop_back()) {
    const auto oldest = entries_.find(*uses_.back());
    bytes_ -= oldest->second.bytes;
    entries_.erase(oldest);
  }
  const auto added = entries_.emplace(std::move(key), std::move(entry)).first;
  added->second.use = uses_.insert(uses_.begin(), &added->first);
}

}  // namespace tessera::tasks
