// The variables that Tessera gives NCCL, in every program that has ranks.
#pragma once

#include <filesystem>
#include <string>

#include "common/base/environment.h"

namespace tessera {

struct NcclPlace {
  int rank = 0;
  bool is_on_one_host = false;  // Known to be, with all its peers.
  bool shares_gpus = false;     // Some ranks of its group are on one GPU.
};

// What the operator has set: `environment`, and after it NCCL's configuration files.
Environment NcclSettings(Environment environment = CurrentEnvironment(),
                         const std::filesystem::path& system_file = "/etc/nccl.conf");

// Empty if it is not set, which to NCCL is the same.
inline std::string NcclSetting(const Environment& settings, const std::string& name) {
  return settings.contains(name) ? settings.at(name) : "";
}

// The variables to add to a rank's environment. They leave the operator's `settings` as they are,
// but that ranks which share a GPU each add a suffix to NCCL_HOSTID.
Environment NcclEnvironment(const NcclPlace& place, const Environment& settings = NcclSettings());

// Adds them to this process's, which must not have used NCCL yet.
void SetNcclEnvironment(const NcclPlace& place);

}  // namespace tessera
