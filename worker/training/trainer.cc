#include "worker/training/trainer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "common/topology/model_shape.h"
#include "worker/training/errors.h"
#include "worker/training/random.h"
#include "worker/training/report/tensor_memory.h"

namespace tessera::training {
namespace {

constexpr double kFirstLossScale = 65536;
constexpr int64_t kStepsToDoubleLossScale = 1000;

[[noreturn]] void Diverge(const Options& options, int64_t step, const char* what) {
  Fail("step ", step, ": ", what, " not finite, and nothing of it is saved; lower --learning-rate",
       options.dtype == Dtype::kFp16 ? ", or use --dtype bf16" : "");
}

}  // namespace

double LearningRateAt(const Options& options, int64_t step) {
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (step <= options.warmup_steps)
    return options.learning_rate * share(step, options.warmup_steps);
  if (options.decay == Decay::kNone) return options.learning_rate;
  const double done = share(step - 1 - options.warmup_steps, options.steps - options.warmup_steps);
  return options.learning_rate *
         (options.decay == Decay::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
}

Trainer::Trainer(const Options& options, const ProcessGroups& groups)
    : options_(options),
      groups_(groups),
      operations_(options.compression),
      task_(OpenTrainingTask({options, groups, operations_})),
      optimizer_(task_->parameters(), groups, options.shard_optimizer),
      order_(task_->buckets(), options.batch, options.seed),
      history_({.loss_scale = options.dtype == Dtype::kFp16 ? kFirstLossScale : 1}) {
  optimizer_.Load(Optimizer::Part::kWeights, task_->initial_weights());
}

void Trainer::ContinueFrom(History history) {
  if (options_.dtype != Dtype::kFp16) history.loss_scale = 1;
  history_ = std::move(history);
  for (int64_t step = 0; step < steps_done(); ++step) order_.NextBatch();
}

Trainer::StepFigures Trainer::Step() {
  const int64_t number = steps_done() + 1;
  const std::vector<int64_t> batch = order_.NextBatch();
  operations_.RoundWith(GeneratorFor(options_.seed, Purpose::kRounding,
                                     number * groups_.all->size() + groups_.all->rank(),
                                     groups_.device));
  double& scale = history_.loss_scale;
  if (options_.dtype == Dtype::kFp16 && number % kStepsToDoubleLossScale == 0) scale *= 2;

  StepFigures figures;
  double loss = 0;
  double norm = 0;
  // A step whose scaled gradients overflow is taken again, so that no batch is lost.
  for (;; scale /= 2) {
    optimizer_.ClearGradients();
    const double own_loss = RunPasses(OwnMicroBatches(batch), figures);
    norm = optimizer_.SumGradients() / scale;
    loss = groups_.Compare({own_loss}).sum().item<double>();
    if (!std::isfinite(loss)) Diverge(options_, number, "the loss is");
    if (std::isfinite(norm)) break;
    if (scale <= 1) Diverge(options_, number, "the gradient is");
  }
  const double most = options_.max_gradient_norm;
  const double clipping = most > 0 && norm > most ? most / norm : 1;
  optimizer_.Update(number, LearningRateAt(options_, number), options_.weight_decay,
                    clipping / scale);
  history_.losses.push_back(static_cast<float>(loss));
  return figures;
}

std::vector<MicroBatch> Trainer::OwnMicroBatches(std::span<const int64_t> batch) const {
  const Share own(options_.batch, groups_.replicas->rank(), groups_.replicas->size());
  std::vector<MicroBatch> micro_batches;
  for (int i = 0; i < options_.micro_batches; ++i) {
    const Share part(own.count, i, options_.micro_batches);
    const int64_t first = own.first + part.first;
    micro_batches.push_back(
        {batch.subspan(first, part.count), steps_done() * options_.batch + first});
  }
  return micro_batches;
}

double Trainer::RunPasses(const std::vector<MicroBatch>& micro_batches, StepFigures& figures) {
  const int stage = groups_.stages->rank();
  const int64_t bytes_before = TensorBytes(groups_.device);
  const at::Tensor loss = at::zeros({}, groups_.device);
  Tensors inputs(micro_batches.size());
  Tensors outputs(micro_batches.size());
  // What a pass sends travels together with what the next one receives. Neighbours then never wait
  // for each other to receive.
  comm::Transfers sends;
  for (const auto [i, is_forward] :
       PassesOf(options_.schedule, options_.micro_batches, stage, groups_.stages->size())) {
    const int64_t examples = std::ssize(micro_batches[i].examples);
    const double share = static_cast<double>(examples) / static_cast<double>(options_.batch);
    at::Tensor received;
    comm::Transfers receives;
    if (is_forward ? !groups_.is_first_stage() : !groups_.is_last_stage()) {
      received = task_->NewInput(examples);
      receives.push_back({is_forward ? stage - 1 : stage + 1, received});
    }
    groups_.stages->Exchange(std::exchange(sends, {}), receives).Wait();

    if (is_forward) {
      if (received.defined()) inputs[i] = received.detach().requires_grad_();
      outputs[i] = task_->Forward(micro_batches[i], inputs[i]);
      figures.saved_bytes =
          std::max(figures.saved_bytes, TensorBytes(groups_.device) - bytes_before);
      if (groups_.is_last_stage()) {
        loss.add_(outputs[i].detach(), share);
      } else {
        sends.push_back({stage + 1, outputs[i].detach(), "activations"});
      }
    } else {
      if (groups_.is_last_stage()) received = at::full_like(loss, share * history_.loss_scale);
      std::exchange(outputs[i], {}).backward(received);
      if (inputs[i].defined()) sends.push_back({stage - 1, inputs[i].grad(), "gradients"});
      inputs[i].reset();
    }
  }
  groups_.stages->Exchange(std::move(sends), {}).Wait();
  figures.flops = operations_.TakeFlops();
  return loss.item<double>();
}

weights::TensorMap Trainer::ExportWeights() const {
  weights::TensorMap tensors = optimizer_.Export(Optimizer::Part::kWeights);
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.isfinite().all().item<bool>()) Diverge(options_, steps_done(), "the weights are");
  }
  return tensors;
}

}  // namespace tessera::training
