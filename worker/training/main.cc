// tessera-train: one rank of a run, or the parent of all its ranks on this host.
#include <cstdlib>
#include <exception>
#include <filesystem>

#include <absl/time/clock.h>

#include "common/base/files.h"
#include "worker/training/errors.h"
#include "worker/training/rank.h"
#include "worker/training/ranks/stop_request.h"
#include "worker/training/report/streams.h"

namespace tessera::training {
namespace {

constexpr int kBadFlagsStatus = 2;

std::string MessageOfCaught() try { throw; } catch (const c10::OutOfMemoryError& error) {
  return std::string(error.what_without_backtrace()) +
         "; try --recompute, --compress-activations 4 or more --micro-batches";
} catch (const c10::Error& error) {
  return error.what_without_backtrace();
} catch (const std::filesystem::filesystem_error& error) {
  return error.path1().string() + ": " + error.code().message();
} catch (const std::exception& error) {
  return error.what();
}

// Without destructors, which would wait for transfers that a failed peer never makes.
[[noreturn]] void Exit(int status) {
  DrainLog(/*is_needed=*/status != EXIT_SUCCESS);
  std::_Exit(status);
}

[[noreturn]] void RunProgram(const std::vector<std::string>& arguments) {
  GuardWrites();
  std::optional<Launch> launch;
  Rank rank;
  try {
    launch = JoinLaunch(CurrentEnvironment());
    const auto options =
        ParseOptions(arguments, launch ? std::optional(launch->ranks) : std::nullopt);
    if (!options.ok()) {
      QueueFatal(std::string(options.status().message()));
      Exit(kBadFlagsStatus);
    }
    if (!*options) {
      Require(FlushOutput());
      Exit(EXIT_SUCCESS);
    }
    if (!launch && (*options)->mesh.size() > 1) {
      if (!(*options)->checkpoint.empty()) CatchStopRequests();
      Exit(SpawnRanks(arguments, (*options)->mesh.size()));
    }
    rank.Run(**options, launch);
    Exit(EXIT_SUCCESS);
  } catch (const std::exception&) {
    const int number = launch ? launch->place.rank : 0;
    // Most faults are those of every rank. Rank 0 tells of them, and the launcher ends the others.
    if (number > 0) absl::SleepFor(absl::Seconds(2));
    QueueFatal((number > 0 ? "rank " + std::to_string(number) + ": " : "") + MessageOfCaught());
    Exit(EXIT_FAILURE);
  }
}

}  // namespace
}  // namespace tessera::training

int main(int argc, char** argv) { tessera::training::RunProgram({argv + 1, argv + argc}); }
