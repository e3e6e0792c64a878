#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/notice_board.h"

namespace tessera::diagnostics {

// Runs `work` in a process of its own for each rank, all with one board, and returns what each
// returned. The first failure ends the others. The caller has no threads and has not started CUDA.
absl::StatusOr<std::vector<std::string>> RunForked(
    int ranks,
    const std::function<absl::StatusOr<std::string>(int rank, NoticeBoard& board)>& work);

}  // namespace tessera::diagnostics
