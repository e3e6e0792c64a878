#include "common/launch/launcher.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "common/topology/mesh.h"

namespace tessera {

absl::StatusOr<LaunchPlace> PlaceFromLauncher(const Environment& environment, int ranks_each) {
  const auto text = [&](const std::string& name) {
    return environment.contains(name) ? environment.at(name) : "";
  };
  // torchrun may run under Slurm or in a pod, and then it is the one that counts.
  for (const auto& [variable, local_variable] :
       {std::pair<std::string, std::string>("RANK", "LOCAL_RANK"),
        {"SLURM_PROCID", "SLURM_LOCALID"},
        {"JOB_COMPLETION_INDEX", ""},
        {"HOSTNAME", ""}}) {
    std::string index = text(variable);
    if (variable == "HOSTNAME") {
      index = text("KUBERNETES_SERVICE_HOST").empty() ? "" : index.substr(index.rfind('-') + 1);
    }
    if (index.empty()) continue;
    LaunchPlace place;
    const std::string local = text(local_variable).empty() ? "0" : text(local_variable);
    const auto read = [](const std::string& digits, int& number) {
      return absl::SimpleAtoi(digits, &number) && number >= 0 && number < Mesh::kMaxWorkers;
    };
    if (!read(index, place.rank) || !read(local, place.local_rank)) {
      const std::string& bad = read(index, place.rank) ? local_variable : variable;
      return absl::InvalidArgumentError(absl::StrCat(bad, "=", text(bad), " gives no rank"));
    }
    return LaunchPlace{place.rank * ranks_each, place.local_rank * ranks_each};
  }
  return absl::InvalidArgumentError(
      "give it, or start the worker with torchrun, with srun, or in an indexed pod");
}

}  // namespace tessera
