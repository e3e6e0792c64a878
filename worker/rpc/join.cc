#include "worker/rpc/join.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <map>

#include <absl/time/clock.h>

#include "common/base/child_process.h"
#include "common/base/installation.h"
#include "common/base/log.h"
#include "common/base/secrets.h"
#include "common/base/text.h"
#include "common/flags/model_flags.h"
#include "common/flags/settings.h"
#include "common/flags/tls_flags.h"
#include "common/launch/launcher.h"
#include "common/launch/nccl_environment.h"
#include "common/model_files/model_fingerprint.h"
#include "common/topology/mesh.h"
#include "worker/rpc/rank.h"

namespace tessera::rpc {
namespace {

constexpr const char* kJoinExamples =
    R"(Each flag may also be a key of the --config file, or a variable: --model is TESSERA_MODEL.
With no server, it has tools: see --check --help.
The flags that name the models are the server's, with this host's copies under the same names.

Examples, for a server with --worker-listen 10.0.0.1:50052:
  tessera-worker --coordinator 10.0.0.1:50052 --worker-token-file token --model ./sdxl --rank 0 --workers 4
  torchrun --nproc-per-node 4 --no-python tessera-worker --coordinator 10.0.0.1:50052 ...)";

class JoinFlags {
 public:
  void AddTo(CLI::App& app) {
    app.add_option("--coordinator", coordinator_, "The server's --worker-listen")
        ->type_name("HOST:PORT")
        ->required();
    app.add_option("--worker-token-file", token_file_, "As the server's")
        ->type_name("FILE")
        ->required();
    AddServedModelFlags(app, *base_.files);
    AddNumber<int>(app, "--rank", rank_,
                   "The first (default: from torchrun, Slurm or the pod's index)", 0,
                   Mesh::kMaxWorkers);
    AddNumber<int>(app, "--workers", workers_, "Ranks to run, on successive GPUs (default: 1)", 1,
                   Mesh::kMaxWorkers);
    AddNumber<int>(app, "--gpu", gpu_, "The first (default: the launcher's local rank)", 0,
                   Mesh::kMaxWorkers);
    AddText(app, "--address", base_.own_address,
            "Where CPU ranks reach each other (default: this host's on the way to the server)")
        ->type_name("HOST");
    AddSeconds(app, "--patience", base_.link.patience,
               "With a server that is out of reach (default: 60)");
    AddChoice(app, "--log-format", json_logs_, kLogFormats, "Default: text");
    AddTlsFlags(app, base_.link.tls);
  }

  std::vector<RankOptions> Read(const Environment& environment) const {
    SetJsonLogs(json_logs_);
    RankOptions base = base_;
    base.link.coordinator =
        ValueOrThrow(Address::Parse(coordinator_), "--coordinator " + coordinator_);
    base.link.token = ValueOrThrow(ReadSecret(token_file_), "--worker-token-file");
    base.link.hello.set_model_fingerprint(ValueOrThrow(ModelManifest(*base.files), "--model"));
    std::array<char, HOST_NAME_MAX + 1> host = {};
    gethostname(host.data(), HOST_NAME_MAX);
    base.link.hello.set_host(AsUtf8(host.data()));

    const auto variable = [&](const char* name) {
      return environment.contains(name) ? environment.at(name) : "";
    };
    int processes = 0;
    if (!absl::SimpleAtoi(variable("LOCAL_WORLD_SIZE"), &processes) || processes < 1) processes = 1;
    base.threads = std::max(1, AllowedCores() / processes / workers_);
    base.workers_on_host = processes * workers_;
    LaunchPlace place = rank_ ? LaunchPlace{*rank_}
                              : ValueOrThrow(PlaceFromLauncher(environment, workers_), "--rank");
    // A launcher may show each process only its own GPUs.
    const std::string visible = variable("CUDA_VISIBLE_DEVICES");
    if (!visible.empty() && std::ranges::count(visible, ',') < workers_) place.local_rank = 0;

    std::vector<RankOptions> ranks(workers_, base);
    for (int i = 0; i < workers_; ++i) {
      ranks[i].link.hello.set_rank(place.rank + i);
      ranks[i].link.hello.set_device_index(gpu_.value_or(place.local_rank) + i);
    }
    return ranks;
  }

 private:
  RankOptions base_ = {.link = {.patience = absl::Minutes(1), .logs = true},
                       .files = ModelFiles{Installation::OfThisProgram().built_in_model()}};
  std::string coordinator_;
  std::string token_file_;
  std::optional<int> rank_, gpu_;
  int workers_ = 1;
  bool json_logs_ = false;
};

// This process must have no threads and have used neither gRPC nor CUDA, since it forks.
int Supervise(const std::vector<RankOptions>& ranks) {
  std::vector<std::unique_ptr<ChildProcess>> running(ranks.size());
  const auto start = [&](size_t index) {
    auto child = ChildProcess::Fork([&]() -> int { RunRank(ranks[index]); });
    if (!child.ok()) throw std::runtime_error(std::string(child.status().message()));
    running[index] = *std::move(child);
  };
  // A container's first process ignores the signals that it does not handle. The ranks die with it.
  for (const int stop : {SIGINT, SIGTERM})
    std::signal(stop, [](int number) { std::_Exit(128 + number); });
  SetNcclEnvironment({});
  for (size_t index = 0; index < ranks.size(); ++index) start(index);
  for (size_t left = ranks.size(); left > 0;) {
    // A rank that is stopped cannot end itself, and the coordinator cannot reach it.
    const size_t index = ChildProcess::AwaitAny(running);
    const Exit exit = std::exchange(running[index], nullptr)->Await();
    if (exit == Exit{kExitGaveUp}) return EXIT_FAILURE;
    if (exit == Exit{kExitDismissed}) {
      --left;
      continue;
    }
    absl::SleepFor(absl::Milliseconds(100));
    start(index);
  }
  return EXIT_SUCCESS;
}

}  // namespace

int Join(const std::vector<std::string>& arguments) {
  CLI::App app("Joins a tessera-server that runs with --worker-listen.", "tessera-worker");
  app.footer(kJoinExamples);
  JoinFlags flags;
  flags.AddTo(app);
  const Environment environment = CurrentEnvironment();
  std::vector<RankOptions> ranks;
  app.final_callback([&] { ranks = flags.Read(environment); });
  const absl::StatusOr<bool> proceed = ParseSettings(app, arguments, environment);
  if (proceed.ok()) return Supervise(ranks);
  LogFatal("tessera-worker", absl::StrCat(proceed.status().message(), " (see --help)"));
  return kUsageError;
}

}  // namespace tessera::rpc
