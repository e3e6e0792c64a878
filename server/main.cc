// tessera-server: the coordinator.
#include <csignal>
#include <exception>
#include <iostream>
#include <memory>
#include <thread>

#include "common/base/child_process.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/log_relay.h"
#include "common/flags/command_line.h"
#include "common/model_files/model_catalog.h"
#include "common/net/channel.h"
#include "server/server.h"

namespace tessera::server {
namespace {

// Must run before any other thread starts, so that all of them inherit the blocked signals.
void StopOnSignal(const std::shared_ptr<BlockingQueue<StopOrder>>& stop) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // A blocked signal is taken even if it is ignored, which would defeat nohup.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::thread([signals, stop] {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) stop->Push({.drain = signal != SIGINT});
  }).detach();
}

int Fail(const absl::Status& status, int exit_code) {
  LogFatal("tessera-server", std::string(status.message()));
  return exit_code;
}

// Only workers know models.
int CheckOne(const ClusterOptions& cluster, const ModelFiles& files) {
  std::vector<std::string> command = files.AsFlags();
  command.insert(command.begin(), {cluster.worker_program, "--check", "--dtype",
                                   Spell(cluster.precision.dtype, kDtypes)});
  const absl::StatusOr<std::string> report = OutputOf(command);
  if (!report.ok()) return Fail(report.status(), EXIT_FAILURE);
  std::cout << *report;
  const absl::Status printed = FlushOutput();
  return printed.ok() ? EXIT_SUCCESS : Fail(printed, EXIT_FAILURE);
}

// Goes on after a damaged model, as the server would.
int Check(const ClusterOptions& cluster) {
  int status = CheckOne(cluster, cluster.files);
  for (const std::string& name : ListModelNames(cluster.files)) {
    const absl::StatusOr<CatalogEntry> other = FindModel(cluster.files, name);
    if (!other.ok() || other->is_default) continue;
    std::cout << std::endl;
    // It goes without the adapters that do not fit it, so those are no fault of its own.
    const ModelFiles& files = other->files;
    status |= CheckOne(cluster, {.model = files.model,
                                 .vae = files.vae,
                                 .random_weights = files.random_weights,
                                 .name = name});
  }
  return status;
}

int Main(const std::vector<std::string>& arguments) {
  const auto options = ParseOptions(arguments, Machine::Detect());
  if (!options.ok()) {
    return Fail(options.status(),
                absl::IsInvalidArgument(options.status()) ? kUsageError : EXIT_FAILURE);
  }
  const std::optional<ServerOptions>& to_serve = *options;
  if (!to_serve) return EXIT_SUCCESS;

  if (to_serve->check) return Check(to_serve->cluster);
  SetJsonLogs(to_serve->cluster.json_logs);
  StartLogRelay();
  RouteGrpcLogs();
  AllowManyConnections();
  const auto stop = std::make_shared<BlockingQueue<StopOrder>>();
  StopOnSignal(stop);
  const absl::Status status = Serve(*to_serve, *stop);
  return status.ok() ? EXIT_SUCCESS : Fail(status, EXIT_FAILURE);
}

}  // namespace
}  // namespace tessera::server

int main(int argc, char** argv) {
  try {
    return tessera::server::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    return tessera::server::Fail(absl::InternalError(error.what()), EXIT_FAILURE);
  }
}
