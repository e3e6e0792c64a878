// tessera-worker: a rank that the server has started, the ranks of a host that joins it, or a tool.
#include <algorithm>
#include <cstdlib>
#include <exception>

#include "common/base/environment.h"
#include "common/base/log.h"
#include "common/launch/worker_environment.h"
#include "worker/diagnostics/tools.h"
#include "worker/rpc/join.h"
#include "worker/rpc/rank.h"

namespace tessera::rpc {
namespace {

int Main(const std::vector<std::string>& arguments) {
  if (const Environment given = CurrentEnvironment(); given.contains(kCoordinatorVariable)) {
    RankOptions options = {
        .link = {.coordinator = Address::Parse(given.at(kCoordinatorVariable)).value(),
                 .token = given.at(kTokenVariable)}};
    options.link.hello.set_rank(std::stoi(given.at(kRankVariable)));
    RunRank(options);
  }
  return std::ranges::any_of(arguments, diagnostics::IsTool) ? diagnostics::RunTool(arguments)
                                                             : Join(arguments);
}

}  // namespace
}  // namespace tessera::rpc

int main(int argc, char** argv) {
  try {
    return tessera::rpc::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    tessera::LogFatal("tessera-worker", error.what());
    return EXIT_FAILURE;
  }
}
