#include "worker/models/added_conditioning.h"

#include <memory>
#include <utility>

namespace tessera::models {
namespace {

class AddingEncoder final : public PromptEncoder {
 public:
  AddingEncoder(std::unique_ptr<PromptEncoder> inner, ConditioningAddition add)
      : inner_(std::move(inner)), add_(std::move(add)) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    return inner_->EncodeText(text, options);
  }
  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    nn::Conditioning all = inner_->Complete(encoded, options);
    add_(options, all);
    return all;
  }
  TokenCount CountTokens(const std::string& text, const TextOptions& options) const override {
    return inner_->CountTokens(text, options);
  }

 private:
  std::unique_ptr<PromptEncoder> inner_;
  ConditioningAddition add_;
};

}  // namespace

void AddConditioning(
    DiffusionModel& model,
    std::function<ConditioningAddition(const at::TensorOptions&, const nn::LayerFactory&)> load) {
  model.load_prompt_encoder = [load_inner = std::move(model.load_prompt_encoder),
                               load = std::move(load)](const at::TensorOptions& options,
                                                       const nn::LayerFactory& factory) {
    return std::make_unique<AddingEncoder>(load_inner(options, factory), load(options, factory));
  };
}

}  // namespace tessera::models
