#include "worker/training/layers/new_weights.h"

#include <utility>

#include "worker/training/random.h"

namespace tessera::training {
namespace {

class DrawnCheckpoint final : public weights::Checkpoint {
 public:
  DrawnCheckpoint(uint64_t seed, WeightRule rule) : seed_(seed), rule_(std::move(rule)) {}

  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const weights::Selection& selection) const override {
    at::Tensor values = at::empty(shape, options.device().is_meta() ? at::kMeta : at::kCPU);
    if (!values.is_meta()) {
      const auto [mean, deviation] = rule_(name, shape);
      values.normal_(mean, deviation,
                     GeneratorFor(seed_, Purpose::kWeights, std::hash<std::string>()(name)));
    }
    return weights::Select(values, selection).to(options);
  }

  int64_t stored_parameters() const override { return 0; }
  std::string origin() const override { return "new weights"; }

 private:
  uint64_t seed_;
  WeightRule rule_;
};

}  // namespace

std::shared_ptr<const weights::Checkpoint> NewWeights(uint64_t seed, WeightRule rule) {
  return std::make_shared<DrawnCheckpoint>(seed, std::move(rule));
}

}  // namespace tessera::training
