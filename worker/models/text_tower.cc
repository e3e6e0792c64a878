#include "worker/models/text_tower.h"

#include <vector>

#include <absl/strings/str_cat.h>

namespace tessera::models {
namespace {

// diffusers reads a tokenizer with the class that the index names.
std::shared_ptr<const ClipTokenizer> OpenClipTokenizer(const weights::ModelSource& source,
                                                       const std::string& component) {
  const auto kind = source.Index().Get<std::vector<std::string>>(component, {});
  return std::make_shared<ClipTokenizer>(
      source.TokenizerFolder(component),
      /*is_slow=*/!kind.empty() && kind.back() == "CLIPTokenizer");
}

}  // namespace

TextTower::TextTower(const weights::ModelSource& source, const std::string& suffix,
                     ClipTextEncoder::Use use)
    : component_("text_encoder" + suffix),
      tokenizer_(OpenClipTokenizer(source, "tokenizer" + suffix)) {
  const Config config = source.ReadConfig(component_);
  spec_ = ClipTextEncoder::Spec::Read(config, use);
  CheckVocabulary(config, spec_.vocabulary, tokenizer_->largest_id());
  if (tokens() > spec_.positions) {
    config.Refuse("max_position_embeddings",
                  absl::StrCat("is below its tokenizer's length, ", tokens()));
  }
  part_.weights = source.OpenWeights(component_);
  const Weights checked(part_.weights, at::kMeta);
  const ClipTextEncoder on_meta(LayerFactory(), checked, spec_);
  part_.shapes = checked.shapes_read();
}

TextTower TextTower::Loaded(const at::TensorOptions& options,
                            const nn::LayerFactory& factory) const {
  TextTower loaded = *this;
  loaded.encoder_ =
      std::make_shared<ClipTextEncoder>(factory, Weights(part_.weights, options), spec_);
  loaded.part_ = {};  // So that the file is closed.
  return loaded;
}

ClipTextEncoder::Output TextTower::Encode(const ClipTokenizer::Tokens& tokens,
                                          const ClipTextEncoder::LearnedVectors& learned,
                                          const PromptEncoder::TextOptions& options) const {
  Step step;
  if (options.adapters.contains(component_)) step.adapter = options.adapters.at(component_).get();
  return encoder_->Forward(tokens.ids, options.clip_skip, step, learned);
}

std::vector<int64_t> TextTower::Tokenize(const std::string& text,
                                         const PromptEncoder::TextOptions& options) const {
  return tokenizer_->Tokenize(options.expands_words ? tokenizer_->ExpandMultiVectorWords(text)
                                                    : text);
}

}  // namespace tessera::models
