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
#include "worker/comm/transports.h"
#include "worker/engine/graph_cache.h"
#include "worker/engine/graph_transfers_check.h"
#include "worker/engine/guarded.h"
#include "worker/engine/loading_heap.h"
#include "worker/engine/model_choices.h"
#include "worker/engine/sample_spec.h"
#include "worker/engine/stage_shape.h"
#include "worker/engine/step_loop.h"
#include "worker/engine/tuned_kernels.h"
#include "worker/kernels/card.h"
#include "worker/nn/dtypes.h"
#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {
namespace {

// The graph cache's budget is the device's free bytes over this.
constexpr int64_t kGraphMemoryDivisor = 4;

void LogFiles(const tasks::ModelSpec& model) {
  if (!model.prediction.empty()) Log("prediction: " + model.prediction);
  for (const auto& [component, part] : model.parts)
    Log(component + " from " + part.weights->origin());
}

// Bands need the whole of a sequence in every step.
void CheckLayout(const tasks::ModelSpec& model, const Mesh& mesh) {
  if (model.info.task() != v1::TASK_TEXT || mesh.bands() == 1) return;
  Mesh instead = mesh;
  instead.tensor *= std::exchange(instead.patch, 1) * std::exchange(instead.sequence, 1);
  throw std::invalid_argument(
      absl::StrCat("--parallel ", mesh.ToString(),
                   ": a text grows by one token a step, which cannot be cut into bands; use ",
                   instead.ToString()));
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
        info_(model.info),
        dtype_(setup.dtype),
        device_(OpenDevice(setup)),
        options_(at::dtype(nn::ScalarTypeOf(setup.dtype)).device(device_->id())),
        timeline_(*device_),
        links_(setup.layout.mesh, setup.layout.mesh.Locate(setup.rank),
               setup.has_no_peers ? comm::NullConnector() : device_->Connect(setup.rendezvous),
               setup.trace ? &timeline_ : nullptr),
        kernels_(setup, model, *device_, reporter),
        replays_transfers_(CheckTransfers(setup)),
        graphs_(*device_, [this] { return device_->free_bytes() / kGraphMemoryDivisor; }),
        backbones_(LoadBackbones(setup, model)),
        split_(backbones_.at(model.main_backbone)),
        task_(LoadTask(setup, model)),
        decoder_(LoadDecoder(model)),
        admitter_(model.lora_targets, setup.files.lora_dir, *task_, backbones_, links_,
                  setup.layout, device_->id()),
        loop_(*device_, graphs_, timeline_, admitter_, *task_, backbones_, decoder_.get(),
              setup.layout, shape_,
              Sinks(/*speaks=*/setup.rank % setup.layout.mesh.group_size() == 0)) {
    loading_heap_.reset();
    FinishLoading(setup, model);
    timeline_.Take();
    if (setup.rank == 0) LogFiles(model);
    if (setup.dtype == Dtype::kBf16 && kernels::IsCardWithoutBf16(device_->id())) {
      Warn(
          "this GPU only emulates bf16, which is slow: --dtype fp16 is faster, but some models "
          "overflow in it");
    }
    Log(absl::StrFormat("rank %d on %s: %s", setup.rank, device_->id().str(), split_.summary()));
  }

  const v1::ModelInfo& model_info() const { return info_; }
  Dtype dtype() const { return dtype_; }
  const std::optional<planner::StageShape>& stage_shape() const { return shape_; }

  Usage usage() const {
    int64_t bytes = task_->weight_bytes() + (decoder_ ? decoder_->weight_bytes() : 0);
    for (const auto& [name, backbone] : backbones_) bytes += backbone.weight_bytes();
    return {.memory = device_->memory(), .weight_bytes = bytes};
  }

  // Makes an image that goes nowhere and counts in no metric, so that the libraries have chosen
  // their algorithms and the graphs are recorded.
  void WarmUp(const JobSpec& spec) {
    constexpr JobId kJob = 0;
    drops_frames_ = true;
    Plan plan = {.admissions = {{kJob, std::make_shared<JobSpec>(spec)}},
                 .micro_batches = {{kJob}}};
    // A job is gone after its last step.
    for (bool has_job = true; has_job; plan.admissions.clear()) {
      const StepLoop::Issued issued = Issue(plan);
      issued.end->AwaitSecondsSince(*issued.start);
      has_job = !issued.report.progress.empty();
    }
    drops_frames_ = false;
    links_.TakeTraffic();
  }

  void Run(const Plan& plan) {
    StepLoop::Issued issued = Issue(plan);
    for (const auto& [mode, traffic] : links_.TakeTraffic()) {
      for (const auto& [kind, volume] : traffic) {
        issued.report.usage.traffic.push_back(
            {mode, kind.first, kind.second, volume.calls, volume.bytes});
      }
    }
    Post(completions_, [this, issued = std::move(issued)] { ReportWhenDone(issued); });
  }

  void HoldLoras(const tasks::LoraHold& hold) { admitter_.HoldLoras(hold); }
  void PreloadLoras(const std::vector<std::string>& names) { admitter_.PreloadLoras(names); }
  const tasks::Task& task() const { return *task_; }

 private:
  // Stages on one host's CPUs have equal shares of its memory, but unequal weights.
  int64_t LentByOtherStages(const Setup& setup) {
    if (!device_->id().is_cpu() || setup.max_memory_bytes > 0 || setup.workers_on_host > 0 ||
        setup.has_no_peers) {
      return 0;
    }
    comm::Communicator* const stages = links_.Join({kPipelineAxis}, "pipeline", "room");
    if (stages == nullptr) return 0;
    const int64_t own = device_->memory().allocated_bytes;
    const at::Tensor all =
        stages->AllGather(at::tensor(own), 0, std::vector<int64_t>(stages->size(), 1), "");
    stages->TakeTraffic();
    return own - all.sum().item<int64_t>() / stages->size();
  }

  // The ranks of a stage must tile alike, so all plan for the least room among them.
  void FinishLoading(const Setup& setup, const tasks::ModelSpec& model) {
    comm::Communicator* const stage =
        model.decoder && !setup.has_no_peers ? parallel::JoinStage(links_) : nullptr;
    const auto least_of = [&](int64_t own) {
      if (stage == nullptr) return own;
      const at::Tensor all = stage->AllGather(at::tensor(own).to(device_->id()), 0,
                                              std::vector<int64_t>(stage->size(), 1), "");
      stage->TakeTraffic();  // It belongs to no step.
      return all.min().item<int64_t>();
    };
    least_of(0);  // A first transfer takes its buffers, and waits until all have loaded.
    device_->FinishLoading(LentByOtherStages(setup));
    if (!model.decoder) return;
    shape_ = ShapeOfStage(model, split_.range(), options_, kernels_.is_on());
    shape_->room_bytes = least_of(device_->free_bytes());
    for (const auto& [name, backbone] : model.backbones) {
      if (name == model.main_backbone) continue;
      shape_->refiner_range = backbones_.at(name).range();
      shape_->refiner = static_cast<const NetworkShape&>(backbone.network);
    }
  }

  StepLoop::Issued Issue(const Plan& plan) {
    StepLoop::Issued issued = loop_.Issue(plan);
    graphs_.EndPlan();
    const MemoryShares shares = device_->TakeMemoryShares();
    issued.report.memory_share = shares.plan + loop_.ComingMemoryShare();
    issued.report.held_memory_share = shares.held;
    return issued;
  }

  bool Replays(const Setup& setup) const { return setup.cuda_graphs && device_->recorder(); }

  // Returns whether graphs are to hold transfers. Every rank of a group announces the same checks.
  bool CheckTransfers(const Setup& setup) {
    // A trace marks each wait, and markers inside a graph tell no time.
    if (!Replays(setup) || setup.kernels != Kernels::kFused || setup.trace ||
        setup.left_out.contains(kGraphTransfers)) {
      return false;
    }
    // Connecting comes first, since its time and its failures are not a form's.
    comm::Communicator* peers =
        setup.has_no_peers ? nullptr : parallel::JoinGraphPeers(links_, setup.layout);
    if (peers == nullptr) return true;
    const GraphTransfers transfers = {.ranks = *peers,
                                      .background = parallel::JoinBackground(links_, setup.layout),
                                      .sums = setup.layout.mesh.tensor > 1};
    PrepareGraphTransfers(*device_, transfers);
    reporter_.OnCheck(kGraphTransfers);
    CheckGraphTransfers(*device_, transfers);
    reporter_.OnCheck("");
    return true;
  }

  // The weights and their spare copies must leave half of the device for all else.
  bool MergesAdapters(const Setup& setup, const tasks::ModelSpec& model) const {
    const Mesh& mesh = setup.layout.mesh;
    const int64_t bytes = model.backbone().network.parameters() / mesh.pipeline / mesh.tensor *
                          static_cast<int64_t>(options_.dtype().itemsize());
    return kernels_.is_on() && !setup.files.lora_dir.empty() && !setup.layout.shard_weights &&
           4 * bytes <= device_->free_bytes();
  }

  parallel::SplitDenoiser::Options SplitOptions(const Setup& setup, const tasks::ModelSpec& model) {
    std::vector<parallel::SplitDenoiser::Control> controls;
    controls.reserve(model.controls.size());
    for (const auto& [name, control] : model.controls)
      controls.push_back({name, &control.network, control.weights});
    return {.layout = setup.layout,
            .tensor_options = options_,
            .fp8_products = setup.quantize == Quantize::kFp8,
            .merges_adapters = MergesAdapters(setup, model),
            .typical_extent = model.typical_extent,
            .replay = Replays(setup)
                          ? parallel::Replay(absl::bind_front(&GraphCache::Run, &graphs_))
                          : nullptr,
            .replay_transfers = replays_transfers_,
            .timeline = &timeline_,
            .controls = controls};
  }

  Backbones LoadBackbones(const Setup& setup, const tasks::ModelSpec& model) {
    Backbones backbones;
    for (const auto& [name, backbone] : model.backbones) {
      parallel::SplitDenoiser::Options options = SplitOptions(setup, model);
      if (name != model.main_backbone) {
        options.controls.clear();
        options.merges_adapters = false;
        // Cuts that were given are the main backbone's.
        options.layout.partition = Layout().partition;
      }
      backbones.try_emplace(name, backbone.network, backbone.weights, links_, options);
    }
    return backbones;
  }

  // Each rank decides for itself, which changes no result. A CPU has no other memory to turn to.
  bool KeepsTextOnHost(const Setup& setup, const tasks::ModelSpec& model) const {
    if (!model.decoder || !model.info.reads_text()) return false;
    if (setup.text_encoders != TextEncoders::kAuto)
      return setup.text_encoders == TextEncoders::kHost;
    if (device_->id().is_cpu()) return false;
    device_->ReleaseCaches();  // What quantising has left there is free too.
    return !HasRoomForTextEncoders(model, setup,
                                   ShapeOfStage(model, split_.range(), options_, kernels_.is_on()),
                                   device_->free_bytes());
  }

  std::unique_ptr<tasks::Task> LoadTask(const Setup& setup, const tasks::ModelSpec& model) const {
    const bool starts = split_.pipeline().is_first();
    const bool on_host = starts && KeepsTextOnHost(setup, model);
    if (on_host) Log(absl::StrCat("rank ", setup.rank, " keeps its text encoders in host memory"));
    return model.load_task(options_, starts, {on_host, setup.prompt_cache_bytes});
  }

  std::unique_ptr<parallel::SplitDecoder> LoadDecoder(const tasks::ModelSpec& model) {
    if (!model.decoder || !split_.pipeline().is_last()) return nullptr;
    const nn::Weights weights(model.decoder->weights, options_.dtype(tasks::AutoencoderDtype(
                                                          model.decoder_overflows_fp16, options_)));
    return std::make_unique<parallel::SplitDecoder>(model.decoder->network, weights, links_);
  }

  // Every rank of the first stage makes the same pieces, and one `speaks` for them.
  StepLoop::Sinks Sinks(bool speaks) {
    return {.frames =
                [this](Frames frames) {
                  if (drops_frames_) return;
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
                [this, speaks](tasks::Piece piece) {
                  if (speaks)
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
  bool drops_frames_ = false;
  std::future<void> encoded_;  // The latest frames.
  v1::ModelInfo info_;
  Dtype dtype_;
  std::unique_ptr<Device> device_;
  at::TensorOptions options_;
  MarkerTimeline timeline_;
  parallel::Links links_;
  TunedKernels kernels_;  // The checks come before the loading of weights, and so fail early.
  bool replays_transfers_;
  GraphCache graphs_;  // After the communicators that its graphs use, and so destroyed before them.
  std::optional<LoadingHeap> loading_heap_{std::in_place};
  Backbones backbones_;
  parallel::SplitDenoiser& split_;  // The main one.
  std::unique_ptr<tasks::Task> task_;
  std::unique_ptr<parallel::SplitDecoder> decoder_;
  Admitter admitter_;
  std::optional<planner::StageShape> shape_;
  StepLoop loop_;
  SerialExecutor completions_;
  SerialExecutor encoder_;
};

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(
    const Setup& setup, Reporter& reporter, const std::function<void(tasks::ModelSpec&)>& review) {
  std::unique_ptr<Impl> impl;
  const absl::Status status = Guarded([&] {
    at::set_num_threads(setup.threads);
    tasks::ModelSpec model = tasks::OpenModel(setup.files, setup.dtype == Dtype::kFp16);
    CheckLayout(model, setup.layout.mesh);
    if (review) review(model);
    const std::vector<JobSpec> warm_ups = WarmUpSpecs(setup, model.info);
    impl = std::make_unique<Impl>(WithModelsDtype(setup, model), model, reporter);
    for (const JobSpec& spec : warm_ups) impl->WarmUp(spec);
  });
  if (!status.ok()) return status;
  return std::unique_ptr<Engine>(new Engine(std::move(impl)));
}

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::~Engine() = default;

const v1::ModelInfo& Engine::model_info() const { return impl_->model_info(); }
Dtype Engine::dtype() const { return impl_->dtype(); }
Usage Engine::usage() const { return impl_->usage(); }
const std::optional<planner::StageShape>& Engine::stage_shape() const {
  return impl_->stage_shape();
}

absl::Status Engine::Run(const Plan& plan) {
  return Guarded([&] { impl_->Run(plan); });
}

void Engine::HoldLoras(const tasks::LoraHold& hold) {
  Guarded([&] { impl_->HoldLoras(hold); }).IgnoreError();
}

void Engine::PreloadLoras(const std::vector<std::string>& names) {
  Guarded([&] { impl_->PreloadLoras(names); }).IgnoreError();
}

absl::StatusOr<v1::TokenCount> Engine::CountTokens(const JobSpec& spec) const {
  absl::StatusOr<v1::TokenCount> count;
  const absl::Status status = Guarded([&] { count = impl_->task().CountTokens(spec); });
  return status.ok() ? count : status;
}

int Engine::CountChunks(const JobSpec& spec) const {
  int chunks = 0;
  Guarded([&] { chunks = impl_->task().CountChunks(spec); }).IgnoreError();
  return chunks;
}

}  // namespace tessera::engine
