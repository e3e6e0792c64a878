#include "worker/diagnostics/tools.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <set>

#include "common/base/files.h"
#include "common/base/installation.h"
#include "common/flags/layout_flags.h"
#include "common/flags/model_flags.h"
#include "common/flags/precision_flags.h"
#include "common/launch/gpu_host.h"
#include "common/topology/planner/shape_json.h"
#include "worker/diagnostics/profile.h"
#include "worker/diagnostics/rank_alone.h"
#include "worker/diagnostics/self_test.h"
#include "worker/diagnostics/verify.h"
#include "worker/engine/guarded.h"
#include "worker/engine/inspection.h"
#include "worker/engine/model_choices.h"

namespace tessera::diagnostics {
namespace {

enum class Tool : uint8_t { kCheck, kDescribe, kProfile, kRankAlone, kSelfTest, kVerify };

struct ToolFlag {
  Tool tool;
  const char* flag;
  const char* help;
};

constexpr std::array<ToolFlag, 6> kToolFlags = {{
    {Tool::kCheck, "--check", "Print what the model's files hold, or what is wrong with them"},
    {Tool::kDescribe, "--describe", "Print the model's segments and layers as JSON"},
    {Tool::kProfile, "--profile", "List the kernels of one rank's step, and of its decoding"},
    {Tool::kRankAlone, "--rank-alone", "Time one rank's share of a step, without transfers"},
    {Tool::kSelfTest, "--self-test", "Check each fused form, and time a step with and without"},
    {Tool::kVerify, "--verify",
     "Compare a layout's prediction with one device's, and show its costs"},
}};

// Not for people: see planner::AskWorker.
constexpr char kPlanFlag[] = "--plan";

// What a command line asks for.
struct Invocation {
  Tool tool = Tool::kCheck;
  engine::Setup setup;
  engine::DryRunOptions dry_run;
  absl::Duration check_timeout = absl::Minutes(1);
  bool json = false;
  std::optional<std::string> query;  // In place of a tool.
};

absl::Status Check(const engine::Setup& setup) {
  const absl::StatusOr<std::string> report =
      engine::CheckModel(setup.files, setup.dtype == Dtype::kFp16);
  std::cout << report.value_or("");
  return report.status();
}

absl::Status Describe(const ModelFiles& files) {
  const absl::StatusOr<ModelShape> structure = engine::DescribeShape(files);
  if (structure.ok()) std::cout << planner::ToJson(*structure) << '\n';
  return structure.status();
}

absl::Status AnswerPlanner(const ModelFiles& files, const std::string& query) {
  const absl::StatusOr<planner::Answer> answer =
      engine::PlanLayouts(files, planner::QueryOf(query));
  if (answer.ok()) std::cout << planner::ToJson(*answer) << '\n';
  return answer.status();
}

absl::Status Invoke(Invocation invocation) {
  auto& [tool, setup, dry_run, check_timeout, json, query] = invocation;
  if (query) return AnswerPlanner(setup.files, *query);
  WarnOfUnknownForms(setup);
  const bool runs_model = tool != Tool::kCheck && tool != Tool::kDescribe;
  if (runs_model && setup.device == DeviceKind::kCpu) LogUnusedGpu();
  if (runs_model && setup.model_chooses_dtype) {
    // The reports name the dtype, and the self-test uses it without an engine.
    absl::Status status = engine::Guarded([&own = invocation.setup] {
      own = engine::WithModelsDtype(own, tasks::OpenModel(own.files, /*prefer_fp16=*/true));
    });
    if (!status.ok()) return status;
  }
  switch (tool) {
    case Tool::kCheck:
      return Check(setup);
    case Tool::kDescribe:
      return Describe(setup.files);
    case Tool::kProfile:
      return Profile(setup, dry_run, json);
    case Tool::kRankAlone:
      return RankAlone(setup, dry_run, json);
    case Tool::kSelfTest:
      return SelfTest(setup, dry_run, check_timeout, json);
    case Tool::kVerify:
      return Verify(setup, dry_run, json);
  }
  return absl::InternalError("no such tool");
}

}  // namespace

bool IsTool(const std::string& argument) {
  return argument == kPlanFlag || std::ranges::any_of(kToolFlags, [&](const ToolFlag& tool) {
           return argument == tool.flag;
         });
}

int RunTool(const std::vector<std::string>& arguments) {
  Invocation invocation = {.setup = {.files = {Installation::OfThisProgram().built_in_model()},
                                     .threads = AllowedCores()}};
  engine::Setup& setup = invocation.setup;
  engine::DryRunOptions& dry_run = invocation.dry_run;
  std::set<Tool> tools;
  std::optional<int> steps;
  std::optional<int> rank;
  PrecisionFlags precision_flags;
  LayoutFlags layout;
  setup.device = HasGpu() ? DeviceKind::kCuda : DeviceKind::kCpu;

  CLI::App app("The worker's tools, which need no server.", "tessera-worker");
  for (const ToolFlag& each : kToolFlags)
    app.add_flag_callback(
        each.flag, [&tools, tool = each.tool] { tools.insert(tool); }, each.help);
  AddText(app, kPlanFlag, invocation.query, "")->group("");
  AddModelFlags(app, setup.files);
  AddChoice(app, "--device", setup.device, kDeviceKinds, "Default: cuda if there is a GPU");
  precision_flags.AddTo(app, "Default: fp16 or bf16 on GPUs, as suits the model; fp32 on CPUs");
  AddChoice(app, "--kernels", setup.kernels, kKernels,
            "On GPUs; reference is LibTorch's operations alone (default: fused)");
  app.add_option("--leave-out", setup.left_out, "A fused form to do without; repeatable")
      ->type_name("FORM")
      ->delimiter(',')
      ->allow_extra_args(false);
  AddNumber<int>(app, "--threads", setup.threads, "Default: all cores", 1, 1024);
  app.add_flag_callback(
      "--no-cuda-graphs", [&] { setup.cuda_graphs = false; }, "Launch kernels anew");
  AddSizeFlag(app, dry_run.size);
  AddNumber<int>(app, "--frames", dry_run.frames, "Of a video (default: the model's)", 1,
                 kMaxFrames);
  AddNumber<int>(app, "--rank", rank, "Default: one with an inner band", 0, Mesh::kMaxWorkers);
  AddNumber<int>(app, "--steps", steps,
                 "To measure (default: 12), or to verify (default: 1, or past warm-up)", 1, 500);
  AddSeconds(app, "--check-timeout", invocation.check_timeout,
             "For each form of --self-test; a timing gets ten times this (default: 60)", 1e-3F)
      ->needs("--self-test");
  app.add_flag("--json", invocation.json, "Print the report as JSON");
  layout.AddTo(app);
  app.final_callback([&] {
    if (invocation.query) return;
    if (tools.size() != 1) {
      throw CLI::ValidationError(
          "give just one of --check, --describe, --profile, --rank-alone, --self-test and "
          "--verify");
    }
    invocation.tool = *tools.begin();
    const bool verify = invocation.tool == Tool::kVerify;
    if (invocation.tool == Tool::kSelfTest && setup.kernels == Kernels::kReference) {
      throw CLI::ValidationError(
          "--kernels reference",
          "--self-test times both kinds of kernels; use --rank-alone for one");
    }
    if (layout.is_auto()) {
      throw CLI::ValidationError("--parallel auto: name a layout, such as `tessera plan` chooses");
    }
    if (layout.elastic().value_or(false)) {
      throw CLI::ValidationError("--elastic needs a server: give one team's layout as --parallel");
    }
    setup.layout = layout.Read();
    const int first_displaced = setup.layout.is_displaced() ? setup.layout.warmup_steps + 1 : 0;
    dry_run.steps = steps.value_or(verify ? first_displaced + 1 : 12);
    if (setup.layout.partition == "profile" && !verify) {
      throw CLI::ValidationError("--partition profile needs every rank; give its cuts with after:");
    }
    const Precision precision = precision_flags.Read(DefaultDtype(setup.device));
    setup.dtype = precision.dtype;
    setup.model_chooses_dtype = setup.device == DeviceKind::kCuda && !precision_flags.has_dtype();
    setup.quantize = precision.quantize;
    ThrowIfError(setup.layout.CheckQuantize(setup.quantize));
    setup.rank = rank.value_or(setup.layout.mesh.bands() / 2);
    if (setup.rank >= setup.layout.mesh.size()) {
      throw CLI::ValidationError("--rank",
                                 absl::StrCat("must be below ", setup.layout.mesh.size()));
    }
  });

  const absl::StatusOr<bool> proceed = ParseCommandLine(app, arguments);
  absl::Status status = proceed.status();
  if (proceed.value_or(false)) status = Invoke(invocation);
  status.Update(FlushOutput());
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  return EXIT_FAILURE;
}

}  // namespace tessera::diagnostics
