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

Json TeamsJson(const Forecast& forecast) {
  Json teams = Json::array();
  for (const auto& [step, decode_seconds] : forecast.teams) {
    teams.push_back({{"cfg", step.shape.cfg},
                     {"bands", step.shape.bands},
                     {"fixed_seconds", step.fixed_seconds},
                     {"seconds_per_cost", step.seconds_per_cost},
                     {"decode_seconds", decode_seconds}});
  }
  return teams;
}

void PrintLayoutsJson(const planner::Answer& answer) {
  const std::vector<bool> worth = planner::WorthChoosing(answer.forecasts, answer.hardware);
  Json layouts;
  for (const Forecast& forecast : answer.forecasts) {
    const Layout& layout = forecast.layout;
    const bool is_worth_choosing = worth[layouts.size()];
    layouts.push_back({{"flags", planner::FlagsOf(layout)},
                       {"fits", planner::Fits(forecast, answer.hardware)},
                       {"worth_choosing", is_worth_choosing},
                       {"elastic", layout.elastic},
                       {"replicas", layout.mesh.replica},
                       {"stages", layout.mesh.pipeline},
                       {"micro_batches", layout.micro_batch_count()},
                       {"weight_bytes", forecast.weight_bytes},
                       {"text_encoders", forecast.text_on_host ? "host" : "device"},
                       {"step_bytes", forecast.step.bytes},
                       {"warmup_step_bytes", forecast.warmup_step.bytes},
                       {"projected_peak_bytes", forecast.peak_bytes},
                       {"projected_step_seconds", forecast.step.seconds},
                       {"projected_decode_seconds", forecast.decode_seconds},
                       {"projected_seconds", forecast.seconds},
                       {"projected_plan_seconds", forecast.plan_seconds},
                       {"projected_images_per_second", forecast.images_per_second},
                       {"projected_teams", TeamsJson(forecast)}});
  }
  PrintJson({{"steps", answer.workload.steps},
             {"step_cost", answer.job_cost},
             {"max_batch", answer.workload.max_batch},
             {"layouts", layouts}});
}

void PrintLayoutRow(const Forecast& forecast, const planner::Hardware& hardware) {
  absl::PrintF("%10.2f %11.2f %8.1f %10.2f %8.2f %8.1f  %s%s%s\n", forecast.seconds,
               forecast.images_per_second, 1e3 * forecast.step.seconds,
               static_cast<double>(std::ranges::max(forecast.weight_bytes)) / 1e9,
               static_cast<double>(forecast.peak_bytes) / 1e9,
               static_cast<double>(forecast.step.bytes) / 1e6, planner::FlagsOf(forecast.layout),
               forecast.text_on_host ? "  (text encoders on the host)" : "",
               planner::Fits(forecast, hardware) ? "" : "  (does not fit)");
}

void PrintTable(const planner::Answer& answer, bool all) {
  const std::vector<Forecast>& forecasts = answer.forecasts;
  const planner::Workload& workload = answer.workload;
  const planner::Hardware& hardware = answer.hardware;
  absl::PrintF(
      "%s of %dx%d in %d steps, %s. Columns with * are projections.\n"
      "Latency is that of a request alone, and throughput that of batches of up to %d.\n\n",
      workload.frames > 1 ? absl::StrFormat("%d frames", workload.frames) : "One image",
      workload.image.width, workload.image.height, workload.steps,
      DescribePrecision(SpellDtype(workload.precision),
                        Spell(workload.precision.quantize, kQuantizations)),
      workload.max_batch);
  absl::PrintF("%10s %11s %8s %10s %8s %8s  %s\n", "latency s*", "per second*", "step ms*",
               "weights GB", "peak GB*", "MB/step", "layout");
  const std::vector<bool> worth = planner::WorthChoosing(forecasts, hardware);
  std::vector<const Forecast*> others;
  for (size_t i = 0; i < forecasts.size(); ++i) {
    // If nothing fits, the first comes nearest.
    i == 0 || worth[i] ? PrintLayoutRow(forecasts[i], hardware) : others.push_back(&forecasts[i]);
  }
  if (!others.empty()) {
    absl::PrintF(
        "\n%d more %s%s\n", others.size(),
        others.size() == 1 ? "does no better, or does not fit" : "do no better, or do not fit",
        all ? ":" : "; see --all.");
  }
  if (all) {
    for (const Forecast* forecast : others) PrintLayoutRow(*forecast, hardware);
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
    PrintLayoutsJson(*answer);
  } else {
    PrintTable(*answer, options.all);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
