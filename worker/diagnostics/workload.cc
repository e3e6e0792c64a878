#include "worker/diagnostics/workload.h"

#include <absl/strings/str_format.h>

#include "common/base/text.h"

namespace tessera::diagnostics {

Report WorkloadOf(const engine::Setup& setup, const engine::OutputSize& size) {
  return {{"model", setup.files.DisplayName()},
          {"dtype", SpellDtype({setup.dtype, setup.quantize})},
          {"quantize", Spell(setup.quantize, kQuantizations)},
          {"kernels", Spell(setup.kernels, kKernels)},
          {"left_out", setup.left_out},
          {"layout", setup.layout.mesh.ToString()},
          {"rank", setup.rank},
          {"width", size.width},
          {"height", size.height},
          {"frames", size.frames}};
}

std::string DescribeRank(const Report& workload) {
  const auto number = [&](const char* key) { return workload[key].get<int>(); };
  const std::string layout = workload["layout"];
  std::string words =
      absl::StrFormat("rank %d of %s", number("rank"), layout.empty() ? "one worker" : layout);
  if (number("width") > 0)
    absl::StrAppendFormat(&words, " at %dx%d", number("width"), number("height"));
  if (number("frames") > 0) absl::StrAppendFormat(&words, " and %d frames", number("frames"));
  return words;
}

std::string DescribeModel(const Report& workload) {
  return OneLine(workload["model"]) + ", " +
         DescribePrecision(workload["dtype"], workload["quantize"]);
}

}  // namespace tessera::diagnostics
