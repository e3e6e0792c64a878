#include "worker/training/ranks/launch.h"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <utility>

#include <absl/strings/numbers.h>

#include "common/base/blocking_queue.h"
#include "common/base/child_process.h"
#include "common/base/secrets.h"
#include "common/topology/mesh.h"
#include "worker/training/errors.h"
#include "worker/training/ranks/stop_request.h"
#include "worker/training/report/streams.h"

namespace tessera::training {
namespace {

constexpr const char* kRendezvousVariable = "TESSERA_TRAIN_RENDEZVOUS";
constexpr const char* kParentVariable = "TESSERA_TRAIN_PARENT";

}  // namespace

std::optional<Launch> JoinLaunch(const Environment& environment) {
  const auto text = [&](const char* name) {
    return environment.contains(name) ? environment.at(name) : "";
  };
  // Not SLURM_NTASKS, which a batch script has too, though it runs once.
  const char* variable = text("RANK").empty() ? "SLURM_STEP_NUM_TASKS" : "WORLD_SIZE";
  if (text(variable).empty() || text(variable) == "1") return std::nullopt;
  Launch launch = {.place = Require(PlaceFromLauncher(environment, /*ranks_each=*/1)),
                   .is_own = !text(kParentVariable).empty(),
                   .run = text(kRendezvousVariable)};
  if (!absl::SimpleAtoi(text(variable), &launch.ranks) || launch.ranks <= launch.place.rank ||
      launch.ranks > Mesh::kMaxWorkers) {
    Fail(variable, "=", text(variable), " must be above this process's rank, ", launch.place.rank,
         ", and at most ", Mesh::kMaxWorkers);
  }
  if (launch.is_own) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (absl::StrCat(getppid()) != text(kParentVariable)) Fail("the run has been ended");
    return launch;
  }
  launch.run = text("RANK").empty() ? text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID")
                                    : text("MASTER_ADDR") + ":" + text("MASTER_PORT");
  return launch;
}

std::filesystem::path Launch::RendezvousFolder(const std::filesystem::path& output) const {
  if (is_own) return run;
  // By default torchrun gives every job of one host the address 127.0.0.1:29500.
  const size_t digest = std::hash<std::string>()(run + "/" + output.filename().string());
  return output.parent_path() / absl::StrCat(".tessera-meeting-", absl::Hex(digest));
}

int SpawnRanks(const std::vector<std::string>& arguments, int ranks) {
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const std::filesystem::path rendezvous =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) /
      ("tessera-" + NewSecret());

  BlockingQueue<std::pair<int, Exit>> exits;
  std::vector<std::unique_ptr<ChildProcess>> children;
  for (int rank = 0; rank < ranks; ++rank) {
    const Environment variables = {{"RANK", absl::StrCat(rank)},
                                   {"LOCAL_RANK", absl::StrCat(rank)},
                                   {"WORLD_SIZE", absl::StrCat(ranks)},
                                   {kRendezvousVariable, rendezvous},
                                   {kParentVariable, absl::StrCat(getpid())}};
    children.push_back(Require(ChildProcess::Spawn(command, variables)));
    children.back()->OnExit([&exits, rank](const Exit& how) { exits.Push({rank, how}); });
  }
  int status = EXIT_SUCCESS;
  for (int ended = 0; ended < ranks;) {
    const auto exit = exits.PopWithin(std::chrono::milliseconds(300));
    // A rank may fail for want of a peer whose own end is just about to be known.
    if (!exit && status != EXIT_SUCCESS) break;
    if (!exit) {
      if (IsStopRequested()) children[0]->Signal(SIGTERM);  // It tells the others.
      continue;
    }
    ++ended;
    const auto& [rank, how] = *exit;
    if (!how.ok()) status = EXIT_FAILURE;
    // One that exited has said why.
    if (how.signal != 0) QueueFatal(absl::StrCat("rank ", rank, " ", how.ToString()));
  }
  children.clear();
  std::error_code ignored;
  std::filesystem::remove_all(rendezvous, ignored);
  return status;
}

}  // namespace tessera::training
