#include "worker/diagnostics/self_test_report.h"

#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/text.h"
#include "worker/diagnostics/workload.h"

namespace tessera::diagnostics {
namespace {

std::string FormatForms(const Report& forms) {
  if (forms.empty()) return "Fused forms: none on this device for this model\n";
  std::string text = absl::StrFormat("%-52s %9s %9s %10s %12s\n", "Fused forms", "error",
                                     "tolerance", "fused us", "reference us");
  for (const Report& form : forms) {
    absl::StrAppendFormat(&text, "  %s: %s%s\n", form["form"].get<std::string>(),
                          form["verdict"].get<std::string>(),
                          form.contains("reason") ? ": " + OneLine(form["reason"]) : "");
    for (const Report& layer : form["layers"]) {
      const auto number = [&](const char* key) { return layer[key].get<double>(); };
      absl::StrAppendFormat(&text, "    %-48s %9.2g %9.2g %10.1f %12.1f%s\n",
                            layer["layer"].get<std::string>(), number("error"), number("tolerance"),
                            number("fused_microseconds"), number("reference_microseconds"),
                            layer["agrees"].get<bool>() ? "" : "  disagrees");
    }
  }
  return text;
}

std::string FormatChoices(const Report& choices) {
  if (choices.empty()) return "The tuner's choices: none\n";
  std::string text = "The tuner's choices\n";
  for (const Report& choice : choices) {
    std::vector<std::string> times;
    for (const auto& [method, microseconds] : choice["microseconds"].items())
      times.push_back(absl::StrFormat("%s %.1f us", method, microseconds.get<double>()));
    absl::StrAppendFormat(&text, "  %-50s %s (%s)\n", choice["layer"].get<std::string>(),
                          choice["chosen"].get<std::string>(),
                          times.empty() ? "from the cache" : absl::StrJoin(times, ", "));
  }
  return text;
}

std::string FormatSteps(const Report& report) {
  const Report& steps = report["step"];
  std::string text = absl::StrFormat("A step of %s, transfers left out\n", DescribeRank(report));
  for (const auto& [kernels, step] : steps.items()) {
    absl::StrAppendFormat(&text, "  %-10s %s\n", kernels,
                          step.contains("reason")
                              ? "failed: " + OneLine(step["reason"])
                              : absl::StrFormat("%.2f ms", step["milliseconds"].get<double>()));
  }
  if (!report["left_out"].empty()) {
    absl::StrAppendFormat(&text, "  The fused step is without %s.\n",
                          absl::StrJoin(report["left_out"].get<std::vector<std::string>>(), ", "));
  }
  return text;
}

}  // namespace

std::string FormatSelfTest(const Report& report) {
  const auto failed = report["failed"].get<std::vector<std::string>>();
  return absl::StrFormat("Tessera %s\n%s\n%s\n\n%s\n%s\n%s\n%s\n",
                         report["version"].get<std::string>(), report["device"].get<std::string>(),
                         DescribeModel(report), FormatForms(report["forms"]),
                         FormatChoices(report["choices"]), FormatSteps(report),
                         failed.empty() ? "Passed" : "Failed: " + absl::StrJoin(failed, ", "));
}

}  // namespace tessera::diagnostics
