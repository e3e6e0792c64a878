#include "client/cli/plan.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "client/cli/printing.h"
#include "common/base/installation.h"
#include "common/topology/planner/search.h"
#include "common/topology/planner/shape_json.h"

namespace tessera::cli {
namespace {

using planner::Forecast;

void PrintLayoutsJson(const std::vector<Forecast>& forecasts, const planner::Hardware& hardware) {
  Json layouts;
  for (const Forecast& forecast : forecasts) {
    layouts.push_back({{"flags", planner::FlagsOf(forecast.layout)},
                       {"fits", planner::Fits(forecast, hardware)},
                       {"weight_bytes", forecast.weight_bytes},
                       {"text_encoders", forecast.text_on_host ? "host" : "device"},
                       {"step_bytes", forecast.step.bytes},
                       {"warmup_step_bytes", forecast.warmup_step.bytes},
                       {"projected_peak_bytes", forecast.peak_bytes},
                       {"projected_step_seconds", forecast.step.seconds},
                       {"projected_seconds", forecast.seconds}});
  }
  PrintJson({{"layouts", layouts}});
}

void PrintTable(const std::vector<Forecast>& forecasts, const planner::Workload& workload,
                const planner::Hardware& hardware) {
  absl::PrintF("%s of %dx%d in %d steps, %s. Columns with * are projections.\n\n",
               workload.frames > 1 ? absl::StrFormat("%d frames", workload.frames) : "One image",
               workload.image.width, workload.image.height, workload.steps,
               DescribePrecision(SpellDtype(workload.precision),
                                 Spell(workload.precision.quantize, kQuantizations)));
  absl::PrintF("%10s %8s %8s %8s %10s %10s  %s\n", "weights GB", "peak GB*", "MB/step", "step ms*",
               "image s*", "per second*", "layout");
  for (const Forecast& forecast : forecasts) {
    const int64_t weights =
        *std::max_element(forecast.weight_bytes.begin(), forecast.weight_bytes.end());
    absl::PrintF("%10.2f %8.2f %8.1f %8.1f %10.2f %11.2f  %s%s%s\n",
                 static_cast<double>(weights) / 1e9, static_cast<double>(forecast.peak_bytes) / 1e9,
                 static_cast<double>(forecast.step.bytes) / 1e6, 1e3 * forecast.step.seconds,
                 forecast.seconds, forecast.layout.mesh.replica / forecast.seconds,
                 planner::FlagsOf(forecast.layout),
                 forecast.text_on_host ? "  (text encoders on the host)" : "",
                 planner::Fits(forecast, hardware) ? "" : "  (does not fit)");
  }
  if (planner::Fits(forecasts[0], hardware)) {
    absl::PrintF("\nChosen: %s\n", planner::FlagsOf(forecasts[0].layout));
  } else {
    absl::PrintF("\nNothing fits in %g GB: try %smore GPUs, or a smaller --size.\n",
                 hardware.memory_bytes / 1e9,
                 workload.precision.quantize == Quantize::kFp8 ? "" : "--quantize fp8, ");
  }
}

}  // namespace

absl::Status Plan(const PlanOptions& options) {
  const absl::StatusOr<planner::Answer> answer =
      planner::AskWorker(Installation::OfThisProgram().worker(), options.files, options.query);
  if (!answer.ok()) return answer.status();
  if (options.json) {
    PrintLayoutsJson(answer->forecasts, answer->hardware);
  } else {
    PrintTable(answer->forecasts, answer->workload, answer->hardware);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
