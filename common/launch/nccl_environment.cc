#include "common/launch/nccl_environment.h"

#include <pwd.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include <absl/strings/str_cat.h>

namespace tessera {

Environment NcclSettings(Environment environment, const std::filesystem::path& system_file) {
  std::filesystem::path own_file = NcclSetting(environment, "NCCL_CONF_FILE");
  // NCCL does not go by HOME.
  if (const passwd* user = own_file.empty() ? getpwuid(getuid()) : nullptr)
    own_file = std::filesystem::path(user->pw_dir) / ".nccl.conf";
  for (const std::filesystem::path& file : {own_file, system_file}) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      const size_t equals = line.find('=');
      if (equals != std::string::npos && !line.starts_with('#'))
        environment.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  return environment;
}

Environment NcclEnvironment(const NcclPlace& place, const Environment& settings) {
  // A rank has transfers under way on several communicators at once. They can deadlock unless each
  // GPU starts them in the order in which they were issued.
  Environment variables = {{"NCCL_LAUNCH_ORDER_IMPLICIT", "1"}};
  // NCCL's ports are not authenticated.
  if (place.is_on_one_host) variables["NCCL_SOCKET_IFNAME"] = "lo";
  if (place.shares_gpus) variables["NCCL_IB_DISABLE"] = "1";
  std::erase_if(variables,
                [&](const auto& own) { return !NcclSetting(settings, own.first).empty(); });
  // NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
  if (place.shares_gpus) {
    variables["NCCL_HOSTID"] =
        absl::StrCat(NcclSetting(settings, "NCCL_HOSTID"), "tessera-rank", place.rank);
  }
  return variables;
}

void SetNcclEnvironment(const NcclPlace& place) {
  for (const auto& [name, value] : NcclEnvironment(place))
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
}

}  // namespace tessera
