#include "worker/engine/engine.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <stdexcept>
#include <utility>

#include <ATen/Parallel.h>
#include <absl/functional/bind_front.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/base/log.h"
#include "common/base/serial_executor.h"
#include "common/launch/worker_environment.h"
#include "worker/engine/guarded.h"
#include "worker/engine/loaded_model.h"
#include "worker/engine/loading_heap.h"
#include "worker/engine/model_choices.h"
#include "worker/engine/sample_spec.h"
#include "worker/engine/tuned_kernels.h"
#include "worker/kernels/card.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {
namespace {

void LogFiles(const tasks::ModelSpec& model) {
  if (!model.prediction.empty()) Log("prediction: " + model.prediction);
  for (const auto& [component, part] : model.parts)
    Log(component + " from " + part.weights->origin());
}

// Each has a step in every exchange mode of the layout.
std::vector<JobSpec> WarmUpSpecs(const Setup& setup, const v1::ModelInfo& model) {
  const int steps = 2 + (setup.layout.is_displaced() ? setup.layout.warmup_steps : 0);
  std::vector<JobSpec> specs;
  try {
    for (const Extent size : setup.warmup_sizes)
      specs.push_back(SampleSpec(model, {std::min(steps, model.limits().max_steps()), size}));
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(absl::StrCat("--warmup-sizes: ", error.what()));
  }
  return specs;
}

}  // namespace

class Engine::Impl {
 public:
  // The order of the members matters: the model is found sound before the device is touched.
  Impl(const Setup& setup, const tasks::ModelSpec& model, Reporter& reporter)
      : reporter_(reporter),
        trace_(setup.trace),
        device_(OpenDevice(setup)),
        timeline_(*device_),
        kernels_(setup, model, *device_, reporter),
        teams_(setup, *device_, timeline_, reporter),
        model_(setup, model, teams_, {.has_fused_kernels = kernels_.is_on(), .sinks = Sinks()}) {
    loading_heap_.reset();
    FinishLoading(setup);
    timeline_.Take();
    if (setup.rank == 0) LogFiles(model);
    if (setup.dtype == Dtype::kBf16 && kernels::IsCardWithoutBf16(device_->id())) {
      Warn(
          "this GPU only emulates bf16, which is slow: --dtype fp16 is faster, but some models "
          "overflow in it");
    }
    Log(absl::StrFormat("rank %d on %s: %s", setup.rank, device_->id().str(), model_.summary()));
  }

  LoadedModel& model() { return model_; }

  Usage usage() const {
    return {.memory = device_->memory(), .weight_bytes = model_.weight_bytes()};
  }

  void Run(const Plan& plan) {
    teams_.BeginPlan(plan);
    std::optional<StepLoop::Issued> issued = model_.runner().Issue(plan);
    if (!issued) return;
    issued->report.usage.traffic = teams_.TakeTraffic();
    Post(completions_, [this, issued = *std::move(issued)] { ReportWhenDone(issued); });
  }

 private:
  // Stages on one host's CPUs have equal shares of its memory, but unequal weights.
  int64_t LentByOtherStages(const Setup& setup) {
    if (!device_->id().is_cpu() || setup.max_memory_bytes > 0 || setup.workers_on_host > 0 ||
        setup.has_no_peers) {
      return 0;
    }
    const int64_t own = device_->memory().allocated_bytes;
    return own - teams_.SumOverStages(own) / setup.layout.mesh.pipeline;
  }

  // The ranks of a stage must tile alike, so all plan for the least room among them.
  void FinishLoading(const Setup& setup) {
    const bool decodes = model_.stage_shape().has_value();
    // A first transfer takes its buffers, and waits until all have loaded.
    if (decodes) teams_.LeastOf(0);
    device_->FinishLoading(LentByOtherStages(setup));
    if (decodes) model_.SetRoom(teams_.LeastOf(device_->free_bytes()));
  }

  StepLoop::Sinks Sinks() {
    return {.frames =
                [this](Frames frames) {
                  // On a CPU, a video's frames would pile up in the memory that jobs are planned
                  // in.
                  if (frames.first > 0 && device_->id().is_cpu()) encoded_.wait();
                  const auto done = std::make_shared<std::promise<void>>();
                  encoded_ = done->get_future();
                  Post(encoder_, [this, done, frames = std::move(frames)] {
                    frames.Encode(absl::bind_front(&Reporter::OnImage, &reporter_));
                    done->set_value();
                  });
                },
            .piece =
                [this](tasks::Piece piece) {
                  Post(encoder_, [this, piece = std::move(piece)] { reporter_.OnPiece(piece); });
                }};
  }

  void Post(SerialExecutor& executor, std::function<void()> work) {
    executor.Post([this, work = std::move(work)] {
      if (const absl::Status status = Guarded(work); !status.ok()) reporter_.OnFailure(status);
    });
  }

  void ReportWhenDone(const StepLoop::Issued& issued) {
    PlanDone report = issued.report;
    issued.end->AwaitSecondsSince(*issued.start);
    // The device has only just got there, which ties its clock to the host's.
    const double ended =
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    for (const auto& [name, begin, end] : issued.spans) {
      const double seconds = end->AwaitSecondsSince(*begin);
      if (name == std::string_view(parallel::Pipeline::kComputeSpan))
        report.busy_seconds += seconds;
      if (trace_)
        report.spans.push_back({name, ended - issued.end->AwaitSecondsSince(*begin), seconds});
    }
    report.text_encode_seconds = issued.admitted->AwaitSecondsSince(*issued.start);
    report.step_seconds = issued.stepped->AwaitSecondsSince(*issued.admitted);
    report.usage = usage();
    report.usage.traffic = issued.report.usage.traffic;
    reporter_.OnPlanDone(report);
  }

  Reporter& reporter_;
  bool trace_;
  std::future<void> encoded_;  // The latest frames.
  std::unique_ptr<Device> device_;
  MarkerTimeline timeline_;
  TunedKernels kernels_;  // The checks come before the loading of weights, and so fail early.
  RankTeams teams_;
  std::optional<LoadingHeap> loading_heap_{std::in_place};
  LoadedModel model_;
  SerialExecutor completions_;
  SerialExecutor encoder_;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(
    const Setup& setup, Reporter& reporter, const std::function<void(tasks::ModelSpec&)>& review) {
  std::unique_ptr<Impl> impl;
  const absl::Status status = Guarded([&] {
    at::set_num_threads(setup.threads);
    tasks::ModelSpec model = tasks::OpenModel(setup.files, setup.dtype == Dtype::kFp16);
    CheckLayout(model, setup.layout);
    if (review) review(model);
    const std::vector<JobSpec> warm_ups = WarmUpSpecs(setup, model.info);
    impl = std::make_unique<Impl>(WithModelsDtype(setup, model), model, reporter);
    for (const JobSpec& spec : warm_ups) impl->model().runner().WarmUp(spec);
  });
  if (!status.ok()) return status;
  return std::unique_ptr<Engine>(new Engine(std::move(impl)));
}

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::~Engine() = default;

const v1::ModelInfo& Engine::model_info() const { return impl_->model().info(); }
Dtype Engine::dtype() const { return impl_->model().dtype(); }
Usage Engine::usage() const { return impl_->usage(); }
const std::optional<planner::StageShape>& Engine::stage_shape() const {
  return impl_->model().stage_shape();
}

absl::Status Engine::Run(const Plan& plan) {
  return Guarded([&] { impl_->Run(plan); });
}

void Engine::HoldLoras(const tasks::LoraHold& hold) {
  if (tasks::LoraLibrary* loras = impl_->model().loras())
    Guarded([&] { loras->Hold(hold); }).IgnoreError();
}

void Engine::PreloadLoras(const std::vector<std::string>& names) {
  if (tasks::LoraLibrary* loras = impl_->model().loras())
    Guarded([&] { loras->Preload(names); }).IgnoreError();
}

absl::StatusOr<v1::TokenCount> Engine::CountTokens(const JobSpec& spec) const {
  absl::StatusOr<v1::TokenCount> count;
  const absl::Status status = Guarded([&] { count = impl_->model().task().CountTokens(spec); });
  return status.ok() ? count : status;
}

int Engine::CountChunks(const JobSpec& spec) const {
  int chunks = 0;
  Guarded([&] { chunks = impl_->model().task().CountChunks(spec); }).IgnoreError();
  return chunks;
}

}  // namespace tessera::engine
