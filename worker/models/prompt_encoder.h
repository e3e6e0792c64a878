#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tessera/v1/tessera.pb.h"
#include "worker/nn/adapter.h"
#include "worker/nn/network.h"

namespace tessera::models {

// By component, such as "unet" or "text_encoder_2".
using Adapters = std::map<std::string, std::shared_ptr<nn::Adapter>>;

// The bytes of textual inversions, by name. The job's spec owns them.
using EmbeddingFiles = std::map<std::string, const std::string*>;

// A fault in a request's prompts or embeddings. The message is for the client.
class PromptError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Only that of a model that takes embeddings is given texts in `webui` syntax. The others get the
// words alone.
class PromptEncoder {
 public:
  // All that the encoding of a text may depend on.
  struct TextOptions {
    int clip_skip = 0;
    Adapters adapters;  // Of the text encoders.
    bool expands_words = true;
    bool is_webui = false;
    EmbeddingFiles embeddings;
  };

  // Without the tokens that the encoder puts around a text.
  struct TokenCount {
    int64_t tokens = 0;
    int64_t capacity = 0;
    std::vector<std::string> warnings;  // Each is fit to follow the field's name.

    int64_t cut() const { return std::max<int64_t>(0, tokens - capacity); }
  };

  struct Options {
    Extent size;  // In pixels.
    // For whatever else of it the family reads.
    const v1::GenerateRequest* request = &v1::GenerateRequest::default_instance();
    bool is_negative = false;
    Adapters adapters;
    // diffusers' pipelines spell out a textual inversion of several vectors, and its training
    // scripts do not.
    bool expands_words = true;
    std::vector<Extent> references;  // The sizes of the request's reference images.
    EmbeddingFiles embeddings;

    TextOptions ForText() const;
  };

  virtual ~PromptEncoder() = default;

  // No text means a negative prompt that was left out.
  nn::Conditioning Encode(const std::optional<std::string>& text, const Options& options) const {
    return Complete(EncodeText(text, options.ForText()), options);
  }

  // The text encoders' work, which is cached, and so depends on these arguments alone. Its tensors
  // may have any names, and lie on the CPU.
  virtual nn::Conditioning EncodeText(const std::optional<std::string>& text,
                                      const TextOptions& options) const = 0;
  // Makes the denoiser's conditioning of that, with what depends on the rest of the request.
  virtual nn::Conditioning Complete(const nn::Conditioning& encoded,
                                    const Options& /*options*/) const {
    return encoded;
  }
  // It reads no weights, and may be called from any thread.
  virtual TokenCount CountTokens(const std::string& text, const TextOptions& options) const = 0;
  // How many tokens at the end of `text` Encode cannot read.
  int64_t CountCutTokens(const std::string& text, const Options& options) const {
    return CountTokens(text, options.ForText()).cut();
  }
};

}  // namespace tessera::models
