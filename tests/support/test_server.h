// Real processes, on loopback.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/client.h"
#include "common/child_process.h"
#include "tests/support/files.h"

namespace tessera::testing {

inline constexpr const char* kExitedCleanly = "exited with status 0";

// One of Tessera's programs, with both its outputs in a file. Destruction kills it.
class TestProcess {
 public:
  TestProcess(const std::string& program, const std::vector<std::string>& arguments);

  pid_t pid() const { return process_->pid(); }
  bool has_exited() const;
  // In ChildProcess's words.
  std::string AwaitExit() const { return exit_.get(); }
  std::string output() const { return ReadFile(scratch_ / "output"); }

 private:
  ScratchFolder scratch_;
  std::promise<std::string> exit_promise_;
  std::shared_future<std::string> exit_ = exit_promise_.get_future();
  std::unique_ptr<ChildProcess> process_;
};

// All that a Generate call streamed.
struct Reply {
  absl::Status status;
  std::vector<v1::Progress> progress;
  std::map<int, v1::Image> images;
  std::map<int, std::string> files;
  v1::Summary summary;
};

// tessera-server, with one thread a worker, on a CPU unless `flags` say otherwise. The constructor
// waits until it is ready.
class TestServer {
 public:
  explicit TestServer(const std::string& flags = "");
  ~TestServer();

  TestProcess& process() { return process_; }
  const std::string& address() const { return grpc_; }
  std::vector<pid_t> worker_pids() const;
  std::filesystem::path ready_file() const { return scratch_ / "ready.json"; }

  Client client() const { return Client(grpc_); }
  // `on_progress` may be null.
  Reply Generate(const v1::GenerateRequest& request,
                 const std::function<void(const v1::Progress&)>& on_progress = nullptr) const;

  // The status code and the body.
  std::pair<int, std::string> HttpGet(const std::string& path) const;
  // The sum of the series whose name and labels start with `prefix`.
  double Metric(const std::string& prefix) const;

 private:
  ScratchFolder scratch_;
  TestProcess process_;
  std::string grpc_;
  std::string http_;
};

// From Protobuf's text format.
v1::GenerateRequest Request(const std::string& text);
// The request of a GoldenPicture.
v1::GenerateRequest GoldenRequest(const std::string& name);

// Polls until `condition` holds, and gives up after a minute.
bool Eventually(const std::function<bool()>& condition);
// A zombie, which holds no resources, is not running.
bool IsRunning(pid_t pid);

}  // namespace tessera::testing
