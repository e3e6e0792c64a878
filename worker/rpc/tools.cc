#include "worker/rpc/tools.h"

#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "common/bands.h"
#include "common/blocking_queue.h"
#include "common/installation.h"
#include "common/layout_flags.h"
#include "common/model_flags.h"
#include "common/planner/structure_json.h"
#include "worker/engine/engine.h"
#include "worker/engine/inspection.h"

namespace tessera::rpc {
namespace {

class ReportQueue final : public engine::Reporter {
 public:
  void OnPlanDone(const engine::PlanDone& report) override { reports_.Push(report); }
  void OnPicture(engine::Picture /*picture*/) override {}
  void OnPiece(engine::JobId /*job*/, tasks::Piece /*piece*/) override {}
  void OnFailure(const absl::Status& status) override { reports_.Push(status); }

  absl::StatusOr<engine::PlanDone> Next() {
    return reports_.Pop().value_or(absl::UnknownError(""));
  }

 private:
  BlockingQueue<absl::StatusOr<engine::PlanDone>> reports_;
};

// The median of `steps` steps of one guided picture, after the layout's warm-up.
absl::Status TimeRankAlone(const engine::Setup& setup, std::optional<Extent> size, int steps,
                           bool json) {
  // Two more, as each phase's first step records a graph.
  const int unmeasured = setup.layout.warmup_steps + 3;
  ReportQueue reports;
  const auto engine = engine::Engine::Create(setup, reports);
  if (!engine.ok()) return engine.status();
  const tasks::ModelDescription& model = (*engine)->description();
  tasks::Request request = {.settings = model.defaults};
  const Extent picture = size.value_or(Extent{model.defaults.height, model.defaults.width});
  if (absl::Status status = CheckSize(picture, model.size_multiple); !status.ok()) return status;
  const auto structure = engine::DescribeStructure(setup.files);
  if (!structure.ok()) return structure.status();
  const Mesh& mesh = setup.layout.mesh;
  const Extent latent = picture.AtLevel(structure->decoder.input.level);
  if (Bands(latent, structure->denoiser.deepest_level(), mesh.patch).count() < mesh.patch) {
    return absl::InvalidArgumentError(
        absl::StrFormat("size %dx%d: too few rows for patch=%d, so some ranks would have no work",
                        picture.width, picture.height, mesh.patch));
  }
  request.settings.height = static_cast<int32_t>(picture.height);
  request.settings.width = static_cast<int32_t>(picture.width);
  request.settings.guidance = 5;
  request.settings.scheduler = "euler";
  if (model.needs_mask) {
    request.mask.assign(picture.pixels(), '\xFF');
    request.image.assign(3 * picture.pixels(), 0);
  }
  request.settings.steps = unmeasured + steps + 1;  // It never finishes, and so is not decoded.

  engine::Plan plan = {.admissions = {{1, request}}, .micro_batches = {{1}}};
  for (int step = 0; step < unmeasured + steps; ++step) {
    if (absl::Status status = (*engine)->Run(plan); !status.ok()) return status;
    plan.admissions.clear();
  }
  std::vector<double> seconds;
  for (int step = 0; step < unmeasured + steps; ++step) {
    const absl::StatusOr<engine::PlanDone> report = reports.Next();
    if (!report.ok()) return report.status();
    if (!report->refusals.empty()) return absl::InvalidArgumentError(report->refusals.at(1));
    if (step >= unmeasured) seconds.push_back(report->step_seconds);
  }
  std::sort(seconds.begin(), seconds.end());
  const double milliseconds = 1e3 * seconds[seconds.size() / 2];
  const std::string layout = setup.layout.mesh.ToString();
  if (json) {
    std::cout << nlohmann::json({{"layout", layout},
                                 {"rank", setup.rank},
                                 {"width", picture.width},
                                 {"height", picture.height},
                                 {"step_milliseconds", milliseconds}})
              << '\n';
  } else {
    absl::PrintF("rank %d of %s at %dx%d, transfers left out: %.2f ms a step\n", setup.rank,
                 layout.empty() ? "one worker" : layout, picture.width, picture.height,
                 milliseconds);
  }
  return absl::OkStatus();
}

absl::Status Check(const engine::Setup& setup) {
  const absl::StatusOr<std::string> report =
      engine::CheckModel(setup.files, setup.dtype == Dtype::kFp16);
  std::cout << report.value_or("");
  return report.status();
}

absl::Status Describe(const ModelFiles& files) {
  const absl::StatusOr<ModelStructure> structure = engine::DescribeStructure(files);
  if (structure.ok()) std::cout << planner::ToJson(*structure) << '\n';
  return structure.status();
}

}  // namespace

int RunTool(const std::vector<std::string>& arguments) {
  engine::Setup setup = {.files = {Installation::OfThisProgram().built_in_model()},
                         .threads = AllowedCores(),

                         .solitary = true};
  bool check = false;
  bool describe = false;
  bool rank_alone = false;
  bool json = false;
  int steps = 12;
  std::optional<int> rank;
  std::optional<Dtype> dtype;
  std::optional<Extent> size;
  LayoutFlags layout;
  setup.device = HasGpu() ? DeviceKind::kCuda : DeviceKind::kCpu;

  CLI::App app("The worker's tools, which need no server.", "tessera-worker");
  app.add_flag("--describe", describe, "Print the model's segments and layers as JSON");
  app.add_flag("--rank-alone", rank_alone, "Time one rank's share of a step, without transfers");
  app.add_flag("--check", check, "Print what the model's files hold, or what is wrong with them");
  AddModelFlags(app, setup.files);
  AddChoice(app, "--device", setup.device, kDeviceKinds, "Default: cuda if there is a GPU");
  AddChoice(app, "--dtype", dtype, kDtypes, "Default: fp16 on GPUs, fp32 on CPUs");
  AddNumber<int>(app, "--threads", setup.threads, "Default: all cores", 1, 1024);
  app.add_flag_callback(
      "--no-cuda-graphs", [&] { setup.cuda_graphs = false; }, "Launch kernels anew");
  AddSizeFlag(app, size);
  AddNumber<int>(app, "--rank", rank, "Default: one with an inner band", 0, Mesh::kMaxWorkers);
  AddNumber<int>(app, "--steps", steps, "To take the median of (default: 12)", 1, 500);
  app.add_flag("--json", json, "Print the time as JSON");
  layout.AddTo(app);
  app.final_callback([&] {
    if (int{check} + int{describe} + int{rank_alone} != 1) {
      throw CLI::ValidationError(
          "tessera-worker takes one of --check, --describe and --rank-alone");
    }
    if (layout.is_auto()) {
      throw CLI::ValidationError("--parallel auto: name a layout, such as `tessera plan` chooses");
    }
    setup.layout = layout.Read();
    if (setup.layout.partition == "profile") {
      throw CLI::ValidationError("--partition profile needs every rank; give its cuts with after:");
    }
    setup.dtype = dtype.value_or(DefaultDtype(setup.device));
    setup.rank = rank.value_or(setup.layout.mesh.patch / 2);
    if (setup.rank >= setup.layout.mesh.size()) {
      throw CLI::ValidationError("--rank",
                                 absl::StrCat("must be below ", setup.layout.mesh.size()));
    }
  });

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, arguments);
  absl::Status status = proceed.status();
  if (proceed.value_or(false)) {
    status = check      ? Check(setup)
             : describe ? Describe(setup.files)
                        : TimeRankAlone(setup, size, steps, json);
  }
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  return EXIT_FAILURE;
}

}  // namespace tessera::rpc
