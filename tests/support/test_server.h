// Real processes, on loopback.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/child_process.h"
#include "common/net/channel.h"
#include "tessera/client.h"
#include "tessera/v1/tessera.grpc.pb.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace tessera::testing {

inline constexpr const char* kExitedCleanly = "exited with status 0";

// Minutes of work, which no test waits for.
inline constexpr const char* kEndless = "steps: 1000 count: 64 width: 256 height: 256";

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
  std::map<int, std::string> previews;  // By step.
  v1::Summary summary;
};

// tessera-server, with one thread a worker, on a CPU unless `flags` say otherwise. The constructor
// waits until it is ready.
class TestServer {
 public:
  explicit TestServer(const std::string& flags = "");
  ~TestServer();

  const TestProcess& process() const { return process_; }
  const std::string& http_address() const { return http_; }
  const std::string& address() const { return grpc_; }
  std::vector<pid_t> worker_pids() const;
  std::filesystem::path ready_file() const { return scratch_ / "ready.json"; }

  // One that tries only once.
  Client client() const { return Client({.address = grpc_, .retry_for = absl::ZeroDuration()}); }
  // `on_progress` may be null.
  Reply Generate(const v1::GenerateRequest& request,
                 const std::function<void(const v1::Progress&)>& on_progress = nullptr) const;

  // The log, once it has `text`. It is written a moment after the events that it tells of.
  std::string LogWith(const std::string& text) const;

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

// A call that is left unread.
class OpenCall {
 public:
  OpenCall(const TestServer& server, const v1::GenerateRequest& request)
      : stub_(v1::Inference::NewStub(OpenChannel(server.address(), {}))),
        stream_(stub_->Generate(&context_, request)) {}

  void Cancel() { context_.TryCancel(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<v1::Inference::Stub> stub_;
  std::unique_ptr<grpc::ClientReader<v1::GenerateResponse>> stream_;
};

// From Protobuf's text format.
v1::GenerateRequest Request(const std::string& text);
// The request of a GoldenImage.
v1::GenerateRequest GoldenRequest(const std::string& name);

// A zombie, which holds no resources, is not running.
bool IsRunning(pid_t pid);

}  // namespace tessera::testing
