#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/nn/layers.h"
#include "worker/weights/weights.h"

namespace tessera::nn {

using weights::Weights;

// Makes every layer of a model. This class makes the forms for one device; a parallel mode
// overrides those that it splits, so that models know nothing of ranks.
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

  // The factory for attention and all its projections, which a mode may treat apart.
  virtual const LayerFactory& ForAttention() const { return *this; }

 protected:
  static kernels::GroupNormParameters ReadGroupNorm(const Weights& weights,
                                                    const GroupNorm::Spec& spec);
  // [sections, channels].
  static at::Tensor ReadRmsNorm(const std::vector<Weights>& sections, int64_t channels);
};

}  // namespace tessera::nn
