// How the processes of a run come to be: from torchrun, from Slurm, or from this program.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "common/launch/launcher.h"

namespace tessera::training {

// One process of several.
struct Launch {
  LaunchPlace place;
  int ranks = 1;
  bool is_own = false;  // Whether SpawnRanks started it.
  std::string run;      // The folder that SpawnRanks chose, or another launcher's name for the run.

  // The folder for a FileRendezvous: the same for all ranks of a run, and for no other run at that
  // time. `output` is a file of the run's that every host sees.
  std::filesystem::path RendezvousFolder(const std::filesystem::path& output) const;
};

// Nothing for a process that is by itself. One that SpawnRanks started dies with its parent from
// now on.
std::optional<Launch> JoinLaunch(const Environment& environment);

// Runs this program again for each rank, and returns the status to exit with. The first rank that
// fails ends the others. A stop request is passed on.
int SpawnRanks(const std::vector<std::string>& arguments, int ranks);

}  // namespace tessera::training
