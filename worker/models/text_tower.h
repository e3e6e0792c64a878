#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/models/text_encoders/clip_text.h"
#include "worker/models/tokenizers/clip_tokenizer.h"

namespace tessera::models {

// CLIP's tokenizer with its encoder.
class TextTower {
 public:
  // The components "tokenizer" and "text_encoder", each with `suffix`. Loads no weights.
  TextTower(const weights::ModelSource& source, const std::string& suffix,
            ClipTextEncoder::Use use);
  // A copy that can encode.
  TextTower Loaded(const at::TensorOptions& options, const nn::LayerFactory& factory) const;

  // As much of the text as fits.
  ClipTextEncoder::Output Encode(const std::string& text,
                                 const PromptEncoder::TextOptions& options) const {
    return Encode(tokenizer_->Frame(Tokenize(text, options)), {}, options);
  }
  ClipTextEncoder::Output Encode(const ClipTokenizer::Tokens& tokens,
                                 const ClipTextEncoder::LearnedVectors& learned,
                                 const PromptEncoder::TextOptions& options) const;
  // All of the text, without the start and the end.
  std::vector<int64_t> Tokenize(const std::string& text,
                                const PromptEncoder::TextOptions& options) const;

  // The tokenizer may outlive this.
  const std::shared_ptr<const ClipTokenizer>& tokenizer() const { return tokenizer_; }
  int64_t tokens() const { return tokenizer_->length(); }
  const ClipTextEncoder::Spec& spec() const { return spec_; }
  const std::string& component() const { return component_; }
  const DiffusionModel::Part& part() const { return part_; }

 private:
  std::string component_;
  std::shared_ptr<const ClipTokenizer> tokenizer_;
  ClipTextEncoder::Spec spec_;
  DiffusionModel::Part part_;
  std::shared_ptr<const ClipTextEncoder> encoder_;
};

}  // namespace tessera::models
