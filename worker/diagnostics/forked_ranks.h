#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "common/launch/store.h"

namespace tessera::diagnostics {

// Runs `work` in a process of its own for each rank, all with one store, and returns what each
// returned. The first to fail, throw or die ends the others, as does the timeout. The caller has
// not started CUDA, and has no threads but that of a call of this function that it runs in.
absl::StatusOr<std::vector<std::string>> RunForked(
    int ranks, const std::function<absl::StatusOr<std::string>(int rank, Store& store)>& work,
    absl::Duration timeout = absl::InfiniteDuration());

// For any thread of a rank whose `work` cannot return: ends the call with that failure.
[[noreturn]] void FailForked(const Store& store, const std::string& message);

// RunForked for one process, and for any result that converts to JSON and back.
template <typename Result>
absl::StatusOr<Result> CallForked(const std::function<absl::StatusOr<Result>()>& work,
                                  absl::Duration timeout = absl::InfiniteDuration()) {
  const auto encoded_work = [&](int /*rank*/, Store& /*store*/) -> absl::StatusOr<std::string> {
    const absl::StatusOr<Result> result = work();
    if (!result.ok()) return result.status();
    std::string bytes;
    nlohmann::json::to_cbor(*result, bytes);  // Which, unlike JSON, has NaN.
    return bytes;
  };
  const absl::StatusOr<std::vector<std::string>> results = RunForked(1, encoded_work, timeout);
  if (!results.ok()) return results.status();
  return nlohmann::json::from_cbor(results->front()).get<Result>();
}

}  // namespace tessera::diagnostics
