#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/nn/layers.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

using weights::Weights;

// Makes every layer of a model. This class makes the forms for one device; a parallel mode
// wraps those that it splits, so that models know nothing of ranks.
class LayerFactory {
 public:
  virtual ~LayerFactory() = default;

  // One product for several layers of `spec` that read the same input, such as Q, K and V. Their
  // outputs lie side by side.
  virtual std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                                  const Linear::Spec& spec) const;
  std::unique_ptr<Linear> MakeLinear(const Weights& weights, const Linear::Spec& spec) const {
    return MakeFusedLinear({weights}, spec);
  }

  virtual std::unique_ptr<Conv> MakeConv(const Weights& weights, const Conv::Spec& spec) const;
  virtual std::unique_ptr<GroupNorm> MakeGroupNorm(const Weights& weights,
                                                   const GroupNorm::Spec& spec) const;
  virtual std::unique_ptr<LayerNorm> MakeLayerNorm(const Weights& weights,
                                                   const LayerNorm::Spec& spec) const;
  virtual std::unique_ptr<Attention> MakeAttention(const Attention::Spec& spec) const;
  virtual std::unique_ptr<RmsNorm> MakeRmsNorm(const std::vector<Weights>& sections,
                                               const RmsNorm::Spec& spec) const;
  // A parameter that the model applies itself, and that every mode keeps whole.
  virtual at::Tensor MakeTable(const Weights& weights, const std::string& name,
                               at::IntArrayRef shape) const;
  // How many of an attention's heads its projections have on this rank.
  virtual int64_t OwnHeads(int64_t heads) const { return heads; }

 protected:
  static kernels::GroupNormParameters ReadGroupNorm(const Weights& weights,
                                                    const GroupNorm::Spec& spec);
  // [sections, channels].
  static at::Tensor ReadRmsNorm(const std::vector<Weights>& sections, int64_t channels);
};

// The base of a parallel mode's factory. It leaves to `inner` every layer that the mode does not
// override, and the mode builds its own from inner's, so that modes stack. Only a norm whose
// statistics span the mode's ranks is made from the weights, and so never reaches `inner`.
class WrappingLayerFactory : public LayerFactory {
 public:
  // `inner` must outlast this, but not the layers.
  explicit WrappingLayerFactory(const LayerFactory* inner) : inner_(*inner) {}

  std::unique_ptr<Linear> MakeFusedLinear(const std::vector<Weights>& sections,
                                          const Linear::Spec& spec) const override {
    return inner_.MakeFusedLinear(sections, spec);
  }
  std::unique_ptr<Conv> MakeConv(const Weights& weights, const Conv::Spec& spec) const override {
    return inner_.MakeConv(weights, spec);
  }
  std::unique_ptr<GroupNorm> MakeGroupNorm(const Weights& weights,
                                           const GroupNorm::Spec& spec) const override {
    return inner_.MakeGroupNorm(weights, spec);
  }
  std::unique_ptr<LayerNorm> MakeLayerNorm(const Weights& weights,
                                           const LayerNorm::Spec& spec) const override {
    return inner_.MakeLayerNorm(weights, spec);
  }
  std::unique_ptr<Attention> MakeAttention(const Attention::Spec& spec) const override {
    return inner_.MakeAttention(spec);
  }
  std::unique_ptr<RmsNorm> MakeRmsNorm(const std::vector<Weights>& sections,
                                       const RmsNorm::Spec& spec) const override {
    return inner_.MakeRmsNorm(sections, spec);
  }
  at::Tensor MakeTable(const Weights& weights, const std::string& name,
                       at::IntArrayRef shape) const override {
    return inner_.MakeTable(weights, name, shape);
  }
  int64_t OwnHeads(int64_t heads) const override { return inner_.OwnHeads(heads); }

 protected:
  const LayerFactory& inner() const { return inner_; }

 private:
  const LayerFactory& inner_;
};

}  // namespace tessera::nn
