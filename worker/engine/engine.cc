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
#include "worker/engine/model_choices.h"
#include "worker/engine/rank_models.h"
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

absl::Status ModelIsGone() {
  return absl::AbortedError("the model has just left the worker's memory: try again");
}

}  // namespace

class Engine::Impl {
 public:
  // The order of the members matters: the model is found sound before the device is touched.
  Impl(const Setup& setup, const tasks::ModelSpec& model, Reporter& reporter)
      : reporter_(reporter),
        trace_(setup.trace),
        device_(OpenDevice(WithModelsDtype(setup, model))),
        timeline_(*device_),
        kernels_(setup.files.has_several_models() ? setup : WithModelsDtype(setup, model), model,
                 *device_, reporter),
        teams_(setup, *device_, timeline_, reporter),
        models_(setup, model, teams_, {.has_fused_kernels = kernels_.is_on(), .sinks = Sinks()}) {
    timeline_.Take();
    if (setup.rank == 0) LogFiles(model);
    if (models_.description().dtype == Dtype::kBf16 && kernels::IsCardWithoutBf16(device_->id())) {
      Warn(
          "this GPU only emulates bf16, which is slow: --dtype fp16 is faster, but some models "
          "overflow in it");
    }
    Log(absl::StrFormat("rank %d on %s: %s", setup.rank, device_->id().str(),
                        models_.Find(0)->summary()));
  }

  RankModels& models() { return models_; }
  SerialExecutor& reader() { return reader_; }

  void Run(const Plan& plan) {
    if (std::optional<RankModels::Issued> issued = models_.Issue(plan))
      Post(completions_, [this, issued = *std::move(issued)] { ReportWhenDone(issued); });
  }

 private:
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

  void ReportWhenDone(const RankModels::Issued& issued) {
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
    if (issued.swap_end)
      report.swap_seconds = issued.swap_end->AwaitSecondsSince(*issued.swap_start);
    report.usage = models_.usage();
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
  RankModels models_;
  SerialExecutor reader_;  // It also frees the models that are dropped, so that the next has room.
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
    impl = std::make_unique<Impl>(setup, model, reporter);
    for (const JobSpec& spec : warm_ups) impl->models().Find(0)->runner().WarmUp(spec);
  });
  if (!status.ok()) return status;
  return std::unique_ptr<Engine>(new Engine(std::move(impl)));
}

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::~Engine() = default;

const ModelDescription& Engine::description() const { return impl_->models().description(); }
Usage Engine::usage() const { return impl_->models().usage(); }

absl::StatusOr<ModelDescription> Engine::OpenModel(const std::string& name) const {
  ModelDescription description;
  const absl::Status status = Guarded([&] { description = impl_->models().Open(name); });
  if (!status.ok()) return status;
  return description;
}

void Engine::ReadModel(ModelId model, const std::string& name,
                       std::function<void(const absl::StatusOr<ModelDescription>&)> done) {
  impl_->reader().Post([&models = impl_->models(), model, name, done = std::move(done)] {
    absl::StatusOr<ModelDescription> description;
    const absl::Status status = Guarded([&] { description = models.Read(model, name); });
    done(status.ok() ? description : status);
  });
}

absl::Status Engine::DropModel(ModelId model) {
  return Guarded([&] {
    // The executor's copies of a task share the one pointer, so this thread is not left with it.
    const auto dropped =
        std::make_shared<std::shared_ptr<LoadedModel>>(impl_->models().Drop(model));
    impl_->reader().Post([dropped] { dropped->reset(); });
  });
}

absl::Status Engine::Run(const Plan& plan) {
  return Guarded([&] { impl_->Run(plan); });
}

void Engine::HoldLoras(ModelId model, const tasks::LoraHold& hold) {
  const std::shared_ptr<LoadedModel> loaded = impl_->models().Find(model);
  if (loaded && loaded->loras() != nullptr)
    Guarded([&] { loaded->loras()->Hold(hold); }).IgnoreError();
}

absl::Status Engine::PreloadLoras(ModelId model, const std::vector<std::string>& names) {
  const std::shared_ptr<LoadedModel> loaded = impl_->models().Find(model);
  if (!loaded) return ModelIsGone();
  if (tasks::LoraLibrary* loras = loaded->loras())
    Guarded([&] { loras->Preload(names); }).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<v1::TokenCount> Engine::CountTokens(ModelId model, const JobSpec& spec) const {
  const std::shared_ptr<LoadedModel> loaded = impl_->models().Find(model);
  if (!loaded) return ModelIsGone();
  absl::StatusOr<v1::TokenCount> count;
  const absl::Status status = Guarded([&] { count = loaded->task().CountTokens(spec); });
  return status.ok() ? count : status;
}

absl::StatusOr<int> Engine::CountChunks(ModelId model, const JobSpec& spec) const {
  const std::shared_ptr<LoadedModel> loaded = impl_->models().Find(model);
  if (!loaded) return ModelIsGone();
  int chunks = 0;
  Guarded([&] { chunks = loaded->task().CountChunks(spec); }).IgnoreError();
  return chunks;
}

}  // namespace tessera::engine
