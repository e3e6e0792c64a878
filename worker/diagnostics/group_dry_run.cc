#include "worker/diagnostics/group_dry_run.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <nlohmann/json.hpp>

#include "common/launch/nccl_environment.h"
#include "worker/diagnostics/forked_ranks.h"

namespace tessera::engine {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Memory, peak_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traffic, mode, collective, layer, calls, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Usage, memory, weight_bytes, traffic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DryRunResult, step_seconds, usage, prediction, weights)

}  // namespace tessera::engine

namespace tessera::diagnostics {

absl::StatusOr<Ranks> DryRunGroup(engine::Setup setup, const engine::DryRunOptions& dry_run) {
  const int size = setup.layout.mesh.group_size();
  setup.threads = std::max(1, setup.threads / size);
  const auto results = RunForked(size, [&](int rank, Store& store) -> absl::StatusOr<std::string> {
    setup.rank = rank;
    setup.rendezvous.store = &store;
    // Before the self-test's default deadline, which knows no cause.
    setup.rendezvous.first_transfer_timeout = std::chrono::seconds(40);
    setup.rendezvous.give_up = [&store](const std::string& why) { FailForked(store, why); };
    if (setup.device == DeviceKind::kCuda) {
      const int gpus = std::max(1, engine::CountGpus());
      setup.device_index = rank % gpus;
      SetNcclEnvironment({rank, /*is_on_one_host=*/true, /*shares_gpus=*/gpus < size});
    }
    const absl::StatusOr<engine::DryRunResult> result = engine::DryRun(setup, dry_run);
    if (!result.ok()) return result.status();
    std::string bytes;
    nlohmann::json::to_cbor(*result, bytes);  // Which, unlike JSON, has NaN.
    return bytes;
  });
  if (!results.ok()) return results.status();
  Ranks ranks;
  for (const std::string& bytes : *results)
    ranks.push_back(nlohmann::json::from_cbor(bytes).get<engine::DryRunResult>());
  return ranks;
}

Gap GapBetween(const engine::DryRunResult& expected, const Ranks& ranks) {
  Gap gap;
  for (const engine::DryRunResult& rank : ranks) {
    for (size_t i = 0; i < rank.prediction.size(); ++i) {
      const float difference = std::abs(rank.prediction[i] - expected.prediction.at(i));
      gap.largest_difference =
          std::isnan(difference) ? HUGE_VALF : std::max(gap.largest_difference, difference);
      gap.largest_value = std::max(gap.largest_value, std::abs(expected.prediction[i]));
    }
  }
  return gap;
}

}  // namespace tessera::diagnostics
