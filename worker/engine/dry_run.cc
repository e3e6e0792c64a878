#include "worker/engine/dry_run.h"

#include <functional>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/blocking_queue.h"
#include "common/topology/bands.h"
#include "worker/engine/device.h"
#include "worker/engine/engine.h"
#include "worker/engine/guarded.h"
#include "worker/engine/sample_spec.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {
namespace {

class ReportQueue final : public Reporter {
 public:
  void OnCheck(const std::string& /*form*/) override {}
  void OnPlanDone(const PlanDone& report) override { reports_.Push(report); }
  void OnImage(EncodedImage /*image*/) override {}
  void OnPiece(const tasks::Piece& /*piece*/) override {}
  void OnFailure(const absl::Status& status) override { reports_.Push(status); }

  absl::StatusOr<PlanDone> Next() { return reports_.Pop().value_or(absl::UnknownError("")); }

 private:
  BlockingQueue<absl::StatusOr<PlanDone>> reports_;
};

// Notes what is read.
class WatchedCheckpoint final : public weights::Checkpoint {
 public:
  WatchedCheckpoint(models::CheckpointPtr inner, std::map<std::string, std::string>& reads)
      : inner_(std::move(inner)), reads_(reads) {}

  at::Tensor Read(const std::string& name, at::IntArrayRef shape, const at::TensorOptions& options,
                  const weights::Selection& selection) const override {
    const auto spell = [](std::string* out, const weights::Selection::Run& run) {
      absl::StrAppend(out, run.first, ":", run.first + run.count);
    };
    std::string& read = reads_[name] = absl::StrJoin(shape, "x");
    if (!selection.runs.empty())
      absl::StrAppend(&read, selection.dim == 0 ? "[" : "[:, ",
                      absl::StrJoin(selection.runs, "+", spell), "]");
    return inner_->Read(name, shape, options, selection);
  }
  int64_t stored_parameters() const override { return inner_->stored_parameters(); }
  std::string origin() const override { return inner_->origin(); }

 private:
  models::CheckpointPtr inner_;
  std::map<std::string, std::string>& reads_;
};

// Keeps the latest prediction, and tells when a decoding starts.
class WatchedTask final : public tasks::Task {
 public:
  WatchedTask(std::unique_ptr<Task> inner, at::Tensor& latest, std::function<void()> on_decoding)
      : inner_(std::move(inner)), latest_(latest), on_decoding_(std::move(on_decoding)) {}

  absl::StatusOr<std::unique_ptr<tasks::Job>> NewJob(const tasks::JobStart& start) const override {
    return inner_->NewJob(start);
  }
  ConditioningShapes ShapesOf(const JobSpec& spec, const tasks::Job::Phase& phase,
                              int branch) const override {
    return inner_->ShapesOf(spec, phase, branch);
  }
  at::Tensor DecoderInput(const at::Tensor& latents) const override {
    on_decoding_();
    return inner_->DecoderInput(latents);
  }
  int64_t weight_bytes() const override { return inner_->weight_bytes(); }
  nn::Conditioning Condition(const JobSpec& spec, const tasks::Job::Phase& phase, int branch,
                             const models::Adapters& adapters) const override {
    return inner_->Condition(spec, phase, branch, adapters);
  }
  std::vector<std::string> Warnings(const JobSpec& /*spec*/) const override { return {}; }
  at::Tensor Predict(const at::Tensor& output) const override {
    return latest_ = inner_->Predict(output);
  }

 private:
  std::unique_ptr<Task> inner_;
  at::Tensor& latest_;
  std::function<void()> on_decoding_;
};

// It has a step more than the dry run, so that none of the dry run's decodes.
JobSpec SpecFor(const DryRunOptions& dry_run, const tasks::ModelSpec& model, const Setup& setup) {
  constexpr float kGuidance = 5;
  const Mesh& mesh = setup.layout.mesh;
  // A rank that is timed alone takes the step that users get, which has one branch in a distilled
  // model. Layouts that are compared must all have both.
  const std::optional<float> guidance =
      setup.has_no_peers && mesh.cfg == 1 ? std::nullopt : std::optional(kGuidance);
  JobSpec spec =
      SampleSpec(model.info, {dry_run.steps + 1, dry_run.size, dry_run.frames, guidance});
  if (!model.decoder) return spec;
  const Extent image = SizeOf(spec.generate());
  const Extent latent = DenoiserExtent(model.backbone().network, image, spec.generate().frames(),
                                       model.decoder->network.input);
  if (Bands(latent, model.backbone().network.deepest_level(), mesh.bands()).count() <
      mesh.bands()) {
    throw std::invalid_argument(absl::StrFormat(
        "size %dx%d: too few rows for %s=%d, so some ranks would have no work", image.width,
        image.height, mesh.sequence > 1 ? "sequence" : "patch", mesh.bands()));
  }
  return spec;
}

// A short job to its end, in which the decoder's layers choose their algorithms.
absl::Status WarmUpDecoder(Engine& engine, ReportQueue& reports, JobSpec spec) {
  constexpr JobId kShortJob = 2;
  spec.mutable_generate()->set_steps(2);
  for (const Plan& plan : {Plan{.admissions = {{kShortJob, std::make_shared<JobSpec>(spec)}},
                          .micro_batches = {{kShortJob}}},
                           Plan{.micro_batches = {{kShortJob}}}, Plan{.removals = {kShortJob}}}) {
    if (absl::Status status = engine.Run(plan); !status.ok()) return status;
    if (absl::Status status = reports.Next().status(); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DryRunResult> DryRun(const Setup& setup, const DryRunOptions& dry_run) {
  constexpr JobId kJob = 1;
  DryRunResult result;
  at::Tensor prediction;
  JobSpec spec;
  DryRunObserver* const observer = dry_run.observer;
  bool decodes = false;
  int issued_steps = 0;
  bool has_decoded = false;
  const auto on_decoding = [&] {
    has_decoded = issued_steps > 0;
    if (has_decoded && observer != nullptr) observer->BeforeDecoding();
  };
  ReportQueue reports;
  const auto engine = Engine::Create(setup, reports, [&](tasks::ModelSpec& model) {
    spec = SpecFor(dry_run, model, setup);
    decodes = observer != nullptr && model.decoder;
    models::CheckpointPtr& weights = model.backbones.at(model.main_backbone).weights;
    weights = std::make_shared<WatchedCheckpoint>(weights, result.weights);
    model.load_task = [&prediction, &on_decoding,
                       load = model.load_task](const auto&... arguments) {
      return std::make_unique<WatchedTask>(load(arguments...), prediction, on_decoding);
    };
  });
  if (!engine.ok()) return engine.status();
  result.size = {spec.generate().width(), spec.generate().height(), spec.generate().frames()};
  if (decodes) {
    if (absl::Status status = WarmUpDecoder(**engine, reports, spec); !status.ok()) return status;
  }

  std::vector<Plan> plans(dry_run.steps + 2, {.micro_batches = {{kJob}}});
  plans.front() = {.admissions = {{kJob, std::make_shared<JobSpec>(spec)}}};
  // Like the job's last step, its removal brings the last prediction back through a pipeline.
  if (!decodes) plans.back() = {.removals = {kJob}};
  for (const Plan& plan : plans) {
    absl::Status status = (*engine)->Run(plan);
    if (status.ok() && observer != nullptr && !plan.micro_batches.empty()) {
      status = Guarded([&] {
        if (issued_steps < dry_run.steps) observer->OnStepsIssued(++issued_steps);
        if (has_decoded) observer->AfterDecoding();
      });
    }
    if (!status.ok()) return status;
  }
  std::vector<Traffic> traffic;
  for (const Plan& plan : plans) {
    const absl::StatusOr<PlanDone> report = reports.Next();
    if (!report.ok()) return report.status();
    if (!report->refusals.empty()) return absl::InvalidArgumentError(report->refusals.at(kJob));
    if (!report->batch_sizes.empty()) result.step_seconds.push_back(report->step_seconds);
    if (plan.admissions.empty())
      traffic.insert(traffic.end(), report->usage.traffic.begin(), report->usage.traffic.end());
  }
  if (std::ssize(result.step_seconds) < dry_run.steps) {
    return absl::InvalidArgumentError(absl::StrCat("the model's context ends after ",
                                                   result.step_seconds.size(), " of ",
                                                   dry_run.steps, " steps"));
  }
  result.step_seconds.resize(dry_run.steps);
  result.usage = (*engine)->usage();
  result.usage.traffic = traffic;
  if (!prediction.defined()) return result;
  const absl::Status status = Guarded([&] {
    const at::Tensor values = prediction.to(at::kCPU, at::kFloat).contiguous();
    result.prediction.assign(values.const_data_ptr<float>(),
                             values.const_data_ptr<float>() + values.numel());
  });
  if (!status.ok()) return status;
  return result;
}

int CountGpus() { return static_cast<int>(GpuMemoryBytes().size()); }

}  // namespace tessera::engine
