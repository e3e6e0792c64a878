#include "common/topology/planner/step_times.h"

#include <algorithm>

namespace tessera::planner {

Hardware TypicalHardware(DeviceKind device, int threads) {
  if (device == DeviceKind::kCuda) return {};
  // Fitted to steps of small UNets and transformers in fp32 on one x86 core. The links are Gloo's,
  // over loopback.
  const double cores = std::max(1, threads);
  return {.link_bytes_per_second = 1e9,
          .link_latency_seconds = 60e-6,
          .flops_per_second = 90e9 * cores,
          .seconds_per_layer = 20e-6,
          .seconds_per_value = 2e-9 / cores,
          .memory_bytes_per_second = 10e9 * cores};
}

std::vector<StepTime> ProjectStepTimes(const ModelShape& model, const Layout& layout,
                                       const Workload& workload, const Hardware& hardware,
                                       Counter& counter) {
  if (!layout.elastic) return {ProjectLine(model, Layout(), workload, hardware, counter)};
  std::vector<StepTime> times;
  for (const TeamShape shape : TeamShapesOf(layout)) {
    times.push_back(ProjectLine(model, LayoutOfTeam(layout, shape, IsTransformer(model)), workload,
                                hardware, counter));
  }
  return times;
}

StepTime ProjectTextStepTime(int64_t weight_bytes, const Hardware& hardware) {
  // A step launches GPT-2's number of layers and reads each weight once. Each text's token costs 1,
  // and takes two operations for each weight of two bytes.
  constexpr int kLayers = 100;
  const auto bytes = static_cast<double>(weight_bytes);
  return {.fixed_seconds =
              kLayers * hardware.seconds_per_layer + bytes / hardware.memory_bytes_per_second,
          .seconds_per_cost = bytes / hardware.flops_per_second};
}

}  // namespace tessera::planner
