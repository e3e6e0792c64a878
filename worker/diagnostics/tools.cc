#include "worker/diagnostics/tools.h"

#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "common/installation.h"
#include "common/layout_flags.h"
#include "common/model_flags.h"
#include "common/planner/structure_json.h"
#include "common/precision_flags.h"
#include "worker/engine/inspection.h"
#include "worker/diagnostics/verify.h"

namespace tessera::diagnostics {
namespace {

// The median of a job's steps, after the layout's warm-up.
absl::Status TimeRankAlone(engine::Setup setup, engine::Rehearsal rehearsal, bool json) {
  // Two more, as each phase's first step records a graph.
  const int unmeasured = setup.layout.warmup_steps + 3;
  rehearsal.steps += unmeasured;
  setup.solitary = true;
  const absl::StatusOr<engine::Rehearsed> rehearsed = engine::Rehearse(setup, rehearsal);
  if (!rehearsed.ok()) return rehearsed.status();
  std::vector<double> seconds(rehearsed->step_seconds.begin() + unmeasured,
                              rehearsed->step_seconds.end());
  std::sort(seconds.begin(), seconds.end());
  const double milliseconds = 1e3 * seconds[seconds.size() / 2];
  const std::string layout = setup.layout.mesh.ToString();
  const tasks::ImageSettings& settings = rehearsed->settings;
  if (json) {
    std::cout << nlohmann::json({{"layout", layout},
                                 {"rank", setup.rank},
                                 {"width", settings.width},
                                 {"height", settings.height},
                                 {"frames", settings.frames},
                                 {"step_milliseconds", milliseconds}})
              << '\n';
    return absl::OkStatus();
  }
  std::string shape =
      settings.width > 0 ? absl::StrFormat(" at %dx%d", settings.width, settings.height) : "";
  if (settings.frames > 0) absl::StrAppendFormat(&shape, " and %d frames", settings.frames);
  absl::PrintF("rank %d of %s%s, transfers left out: %.2f ms a step\n", setup.rank,
               layout.empty() ? "one worker" : layout, shape, milliseconds);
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

bool IsTool(const std::string& argument) {
  return argument == "--check" || argument == "--describe" || argument == "--rank-alone" ||
         argument == "--verify";
}

int RunTool(const std::vector<std::string>& arguments) {
  engine::Setup setup = {.files = {Installation::OfThisProgram().built_in_model()},
                         .threads = AllowedCores()};
  bool check = false;
  bool describe = false;
  bool rank_alone = false;
  bool verify = false;
  bool json = false;
  engine::Rehearsal rehearsal;
  std::optional<int> steps;
  std::optional<int> rank;
  PrecisionFlags precision_flags;
  LayoutFlags layout;
  setup.device = HasGpu() ? DeviceKind::kCuda : DeviceKind::kCpu;

  CLI::App app("The worker's tools, which need no server.", "tessera-worker");
  app.add_flag("--describe", describe, "Print the model's segments and layers as JSON");
  app.add_flag("--rank-alone", rank_alone, "Time one rank's share of a step, without transfers");
  app.add_flag("--verify", verify,
               "Compare a layout's prediction with one device's, and show its costs");
  app.add_flag("--check", check, "Print what the model's files hold, or what is wrong with them");
  AddModelFlags(app, setup.files);
  AddChoice(app, "--device", setup.device, kDeviceKinds, "Default: cuda if there is a GPU");
  precision_flags.AddTo(app, "Default: fp16 on GPUs, fp32 on CPUs");
  AddChoice(app, "--kernels", setup.kernels, kKernels,
            "On GPUs; reference is LibTorch's operations alone (default: fused)");
  app.add_option("--leave-out", setup.left_out, "A fused form to do without; repeatable")
      ->type_name("FORM")
      ->delimiter(',')
      ->allow_extra_args(false);
  AddNumber<int>(app, "--threads", setup.threads, "Default: all cores", 1, 1024);
  app.add_flag_callback(
      "--no-cuda-graphs", [&] { setup.cuda_graphs = false; }, "Launch kernels anew");
  AddSizeFlag(app, rehearsal.size);
  AddNumber<int>(app, "--frames", rehearsal.frames, "Of a clip (default: the model's)", 1,
                 kMaxFrames);
  AddNumber<int>(app, "--rank", rank, "Default: one with an inner band", 0, Mesh::kMaxWorkers);
  AddNumber<int>(app, "--steps", steps,
                 "To take the median of (default: 12), or to verify (default: 1, or past warm-up)",
                 1, 500);
  app.add_flag("--json", json, "Print the report as JSON");
  layout.AddTo(app);
  app.final_callback([&] {
    if (int{check} + int{describe} + int{rank_alone} + int{verify} != 1) {
      throw CLI::ValidationError(
          "tessera-worker takes one of --check, --describe, --rank-alone and --verify");
    }
    if (layout.is_auto()) {
      throw CLI::ValidationError("--parallel auto: name a layout, such as `tessera plan` chooses");
    }
    setup.layout = layout.Read();
    const int first_displaced = setup.layout.is_displaced() ? setup.layout.warmup_steps + 1 : 0;
    rehearsal.steps = steps.value_or(verify ? first_displaced + 1 : 12);
    if (setup.layout.partition == "profile" && !verify) {
      throw CLI::ValidationError("--partition profile needs every rank; give its cuts with after:");
    }
    const Precision precision = precision_flags.Read(DefaultDtype(setup.device));
    setup.dtype = precision.dtype;
    setup.quantize = precision.quantize;
    ThrowIfError(setup.layout.CheckQuantize(setup.quantize));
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
             : verify   ? Verify(setup, rehearsal, json)
                        : TimeRankAlone(setup, rehearsal, json);
  }
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  return EXIT_FAILURE;
}

}  // namespace tessera::diagnostics
