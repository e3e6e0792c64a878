// A server whose replies are scripted, and the `tessera` command run against it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <grpcpp/server.h>

#include "tessera/v1/tessera.grpc.pb.h"
#include "tests/support/files.h"

namespace tessera::testing {

struct CommandResult {
  bool ok = false;
  std::string out, err;
};

// In `folder`, where it leaves no file of its own. `variables` are the arguments of `env`: any
// options, then NAME=VALUE. `output` is a shell's redirection of standard output.
CommandResult RunTessera(const ScratchFolder& folder, const std::vector<std::string>& arguments,
                         const std::vector<std::string>& variables = {},
                         const std::string& output = "");

std::set<std::string> NamesIn(const std::filesystem::path& folder);

// Videos are 32x32, and by default 9 frames at 24 a second. Each frame is one grey, FakeGrey's.
// The text is `pieces`, whose tokens are their positions.
class FakeServer : public v1::Inference::Service {
 public:
  struct Script {
    v1::Task task = v1::TASK_VIDEO;
    bool loading = false;
    // How many frames or pieces each of the first calls sends before it ends in `failure`.
    std::vector<int> cuts;
    grpc::StatusCode failure = grpc::UNAVAILABLE;
    std::vector<std::string> pieces = {" caf", "", "é", " 100%s", "\nend"};
    bool forgetful = false;  // Whether each call draws other tokens.
    std::vector<std::string> approximations;
    std::vector<std::string> intruders;  // Files that appear in the folder during Generate.
    std::string endless_prompt;  // One that only ever gets progress, and that others wait for.
  };

  explicit FakeServer(Script script);
  ~FakeServer() override { server_->Shutdown(); }

  static int FakeGrey(int video, int frame) { return 20 + 20 * frame + 10 * video; }

  const std::string& address() const { return address_; }
  const ScratchFolder& folder() const { return folder_; }
  CommandResult Run(const std::vector<std::string>& arguments,
                    std::vector<std::string> variables = {}, const std::string& output = "") const;
  // Those of Generate and Complete, in Protobuf's text format.
  std::vector<std::string> requests() const;
  // The `authorization` of each call but Generate, or the empty text.
  std::vector<std::string> callers() const;
  // Whether the endless prompt was left to run for 20 s.
  bool gave_up() const { return gave_up_; }

 private:
  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        grpc::ServerWriter<v1::GenerateResponse>* stream) override;
  grpc::Status Complete(grpc::ServerContext* context, const v1::CompleteRequest* request,
                        grpc::ServerWriter<v1::CompleteResponse>* stream) override;
  grpc::Status GetModelInfo(grpc::ServerContext* context, const v1::GetModelInfoRequest* request,
                            v1::ModelInfo* info) override;
  grpc::Status ListModels(grpc::ServerContext* context, const v1::ListModelsRequest* request,
                          v1::ModelList* list) override;
  grpc::Status GetClusterInfo(grpc::ServerContext* context,
                              const v1::GetClusterInfoRequest* request,
                              v1::ClusterInfo* info) override;

  // Returns the call's number, from 0.
  int Record(const google::protobuf::Message& request);
  void RecordCaller(const grpc::ServerContext& context);
  bool IsCut(int call, int sent) const;

  const Script script_;
  const ScratchFolder folder_;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_, callers_;
  std::atomic<bool> endless_started_ = false, gave_up_ = false;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tessera::testing
