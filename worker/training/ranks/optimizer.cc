#include "worker/training/ranks/optimizer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include <c10/core/GradMode.h>

#include "common/topology/model_shape.h"
#include "worker/training/layers/autograd.h"

namespace tessera::training {
namespace {

// PyTorch's defaults.
constexpr double kFirstDecay = 0.9;
constexpr double kSecondDecay = 0.999;
constexpr double kAdamEpsilon = 1e-8;

// A bucket is what a rank holds whole at a time, so even a small model has several.
constexpr int64_t kLargestBucket = int64_t{1} << 25;
constexpr int64_t kFewestBuckets = 16;

// What `pick` gives for each parameter, end to end in fp32.
at::Tensor Joined(const Parameters& parameters,
                  const std::function<at::Tensor(const Parameter&)>& pick) {
  Tensors parts;
  for (const Parameter& parameter : parameters) parts.push_back(pick(parameter).detach().flatten());
  return at::cat(parts).to(at::kFloat);
}

// The inverse: calls `take` with each parameter and its part, in its shape.
void Split(const Parameters& parameters, const at::Tensor& joined,
           const std::function<void(const Parameter&, const at::Tensor&)>& take) {
  int64_t first = 0;
  for (const Parameter& parameter : parameters) {
    take(parameter, joined.narrow(0, first, parameter.value.numel()).view_as(parameter.value));
    first += parameter.value.numel();
  }
}

at::Tensor ReadWhole(const weights::Checkpoint& checkpoint, const Parameter& parameter) {
  std::vector<int64_t> shape = parameter.value.sizes().vec();
  shape[0] /= std::ssize(parameter.names);
  Tensors sections;
  for (const std::string& name : parameter.names) {
    sections.push_back(
        checkpoint.Read(name, shape, at::dtype(at::kFloat).device(parameter.value.device()), {}));
  }
  return at::cat(sections);
}

}  // namespace

Optimizer::Optimizer(const Parameters& parameters, const ProcessGroups& groups, bool is_sharded)
    : groups_(groups), is_sharded_(is_sharded && groups.replicas->size() > 1) {
  int64_t total = 0;
  for (const Parameter& parameter : parameters) total += parameter.value.numel();
  const int64_t full = std::min(kLargestBucket, total / kFewestBuckets);
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
    // A tied one has a bucket to itself, which both of its stages then cut alike.
    if (buckets_.empty() || buckets_.back().size >= full || parameter->is_tied ||
        buckets_.back().parameters[0].is_tied) {
      buckets_.emplace_back();
    }
    buckets_.back().parameters.push_back(*parameter);
    buckets_.back().size += parameter->value.numel();
    OnGradient(parameter->value, [this, index = buckets_.size() - 1] {
      ++buckets_[index].arrived;
      TakeCompleteBuckets();
    });
  }
  for (Bucket& bucket : buckets_) {
    for (int rank = 0; is_sharded_ && rank < groups.replicas->size(); ++rank) {
      bucket.runs.push_back(Share(bucket.size, rank, groups.replicas->size()).count);
    }
    bucket.gradient = at::zeros({is_sharded_ ? bucket.runs[groups.replicas->rank()] : bucket.size},
                                groups.device);
    bucket.first_moment = at::zeros_like(bucket.gradient);
    bucket.second_moment = at::zeros_like(bucket.gradient);
    if (bucket.parameters[0].value.scalar_type() != at::kFloat) {
      bucket.weights = at::empty_like(bucket.gradient);
    }
  }
}

// Strictly in order, so that the replicas' transfers match.
void Optimizer::TakeCompleteBuckets() {
  while (buckets_[next_bucket_].arrived == buckets_[next_bucket_].parameters.size()) {
    Bucket& bucket = buckets_[next_bucket_];
    const at::Tensor whole = Joined(bucket.parameters, [](const Parameter& parameter) {
      return std::exchange(parameter.value.mutable_grad(), {});
    });
    bucket.gradient.add_(
        is_sharded_ ? groups_.replicas->ReduceScatter(whole, bucket.runs, "gradients") : whole);
    bucket.arrived = 0;
    next_bucket_ = (next_bucket_ + 1) % buckets_.size();
  }
}

at::Tensor Optimizer::OwnRun(const Bucket& bucket, const at::Tensor& whole) const {
  return is_sharded_ ? whole.split_with_sizes(bucket.runs)[groups_.replicas->rank()] : whole;
}

at::Tensor Optimizer::OwnRun(const Bucket& bucket, Part part) const {
  if (part == Part::kFirstMoment) return bucket.first_moment;
  if (part == Part::kSecondMoment) return bucket.second_moment;
  if (bucket.weights.defined()) return bucket.weights;
  return OwnRun(bucket, Joined(bucket.parameters, &Parameter::value));
}

void Optimizer::Publish(const Bucket& bucket, const at::Tensor& run) const {
  const c10::NoGradGuard no_gradients;
  const at::Tensor own = run.to(bucket.parameters[0].value.scalar_type());
  Split(bucket.parameters,
        is_sharded_ ? groups_.replicas->AllGather(own, 0, bucket.runs, "weights") : own,
        [](const Parameter& parameter, const at::Tensor& part) { parameter.value.copy_(part); });
}

void Optimizer::Load(Part part, const weights::Checkpoint& checkpoint) {
  for (const Bucket& bucket : buckets_) {
    const at::Tensor run = OwnRun(
        bucket, Joined(bucket.parameters, std::bind_front(ReadWhole, std::cref(checkpoint))));
    OwnRun(bucket, part).copy_(run);
    if (part == Part::kWeights) Publish(bucket, run);
  }
}

weights::TensorMap Optimizer::Export(Part part) const {
  const bool collects = groups_.replicas->rank() == 0;
  weights::TensorMap tensors;
  for (const Bucket& bucket : buckets_) {
    at::Tensor whole = OwnRun(bucket, part);
    if (is_sharded_) whole = groups_.replicas->Gather(whole, 0, bucket.runs, /*root=*/0, "weights");
    if (!collects) continue;
    Split(bucket.parameters, whole.cpu(), [&](const Parameter& parameter, const at::Tensor& rows) {
      const Tensors sections = rows.chunk(std::ssize(parameter.names));
      for (size_t i = 0; i < sections.size(); ++i) tensors[parameter.names[i]] = sections[i];
    });
  }
  if (collects) groups_.CollectOnFirstStage(tensors);
  return tensors;
}

double Optimizer::SumGradients() {
  TORCH_CHECK(std::ranges::all_of(buckets_, [](const Bucket& b) { return b.arrived == 0; }) &&
                  next_bucket_ == 0,
              "a parameter got no gradient");
  const at::Tensor squares = at::zeros({1}, at::dtype(at::kDouble).device(groups_.device));
  for (const Bucket& bucket : buckets_) {
    const bool is_tied = bucket.parameters[0].is_tied && groups_.ends != nullptr;
    if (!is_sharded_) groups_.replicas->AllReduce(bucket.gradient, "gradients");
    if (is_tied) groups_.ends->AllReduce(bucket.gradient, "gradients");
    const bool is_copy =
        (!is_sharded_ && groups_.replicas->rank() > 0) || (is_tied && !groups_.is_first_stage());
    if (!is_copy) squares.add_(bucket.gradient.square().sum());
  }
  groups_.all->AllReduce(squares, "figures");
  return std::sqrt(squares.item<double>());
}

void Optimizer::Update(int64_t number, double learning_rate, double weight_decay,
                       double gradient_factor) {
  const double first_correction = 1 - std::pow(kFirstDecay, number);
  const double second_correction = 1 - std::pow(kSecondDecay, number);
  for (const Bucket& bucket : buckets_) {
    const at::Tensor gradient = bucket.gradient.mul_(gradient_factor);
    bucket.first_moment.lerp_(gradient, 1 - kFirstDecay);
    bucket.second_moment.mul_(kSecondDecay).addcmul_(gradient, gradient, 1 - kSecondDecay);
    const at::Tensor spread =
        bucket.second_moment.sqrt().div_(std::sqrt(second_correction)).add_(kAdamEpsilon);
    const at::Tensor weights = OwnRun(bucket, Part::kWeights);
    weights.mul_(1 - learning_rate * weight_decay)
        .addcdiv_(bucket.first_moment, spread, -learning_rate / first_correction);
    Publish(bucket, weights);
  }
}

void Optimizer::ClearGradients() {
  for (const Bucket& bucket : buckets_) bucket.gradient.zero_();
}

}  // namespace tessera::training
