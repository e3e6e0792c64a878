#include "tests/support/test_server.h"

#include <httplib.h>

#include <csignal>
#include <stdexcept>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

namespace tessera::testing {
namespace {

std::vector<std::string> ServerArguments(const std::string& flags, const std::string& ready_file) {
  const char* device = absl::StrContains(flags, "--device") ? "" : " --device cpu";
  const char* listen = absl::StrContains(flags, "--listen") ? "" : " --listen 127.0.0.1:0";
  std::vector<std::string> arguments = absl::StrSplit(
      absl::StrCat(flags, device, listen, " --threads 1 --http 127.0.0.1:0 --ready-file"), ' ',
      absl::SkipEmpty());
  arguments.push_back(ready_file);
  return arguments;
}

}  // namespace

TestProcess::TestProcess(const std::string& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {"/bin/sh", "-c", R"(exec "$@" >"$0" 2>&1)",
                                      scratch_ / "output", Program(program)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  process_ = ChildProcess::Spawn(command).value();
  process_->OnExit([this](const Exit& exit) { exit_promise_.set_value(exit.ToString()); });
}

bool TestProcess::has_exited() const {
  return exit_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

TestServer::TestServer(const std::string& flags)
    : process_("tessera-server", ServerArguments(flags, ready_file())) {
  Eventually([&] { return std::filesystem::exists(ready_file()) || process_.has_exited(); });
  if (!std::filesystem::exists(ready_file())) {
    throw std::runtime_error("the server did not start: " + process_.output());
  }
  const auto ready = nlohmann::json::parse(ReadFile(ready_file()));
  grpc_ = ready["grpc"];
  http_ = ready["http"];
}

TestServer::~TestServer() {
  if (!process_.has_exited()) {
    kill(process_.pid(), SIGINT);
    EXPECT_EQ(process_.AwaitExit(), kExitedCleanly);
  }
  if (::testing::Test::HasFailure()) std::cerr << "The server's log:\n" << process_.output();
}

std::vector<pid_t> TestServer::worker_pids() const {
  return nlohmann::json::parse(ReadFile(ready_file()))["worker_pids"];
}

Reply TestServer::Generate(const v1::GenerateRequest& request,
                           const std::function<void(const v1::Progress&)>& on_progress) const {
  Reply reply;
  const auto keep_progress = [&](const v1::Progress& progress) {
    reply.progress.push_back(progress);
    if (on_progress) on_progress(progress);
  };
  const auto keep_image = [&](const v1::Image& image, const std::string& file) {
    reply.images[image.index()] = image;
    reply.files[image.index()] = file;
    return absl::OkStatus();
  };
  const auto keep_preview = [&](const v1::Preview& preview) {
    reply.previews[preview.completed_steps()] = preview.data();
  };
  const auto summary = client().Generate(request, {keep_progress, keep_image, keep_preview});
  reply.status = summary.status();
  if (summary.ok()) reply.summary = *summary;
  return reply;
}

std::pair<int, std::string> TestServer::HttpGet(const std::string& path) const {
  const httplib::Result result = httplib::Client("http://" + http_).Get(path);
  if (!result) return {};
  return {result->status, result->body};
}

std::string TestServer::LogWith(const std::string& text) const {
  EXPECT_TRUE(Eventually([&] { return process_.output().find(text) != std::string::npos; }))
      << text;
  return process_.output();
}

double TestServer::Metric(const std::string& prefix) const {
  const std::vector<std::string> lines = absl::StrSplit(HttpGet("/metrics").second, '\n');
  double sum = 0;
  for (const std::string& line : lines) {
    if (line.starts_with(prefix)) sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

v1::GenerateRequest Request(const std::string& text) {
  v1::GenerateRequest request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
  return request;
}

v1::GenerateRequest GoldenRequest(const std::string& name) {
  const std::map<std::string, std::string> requests = {
      {"odd",
       "prompt: 'red hills at dawn!' negative_prompt: 'blue' seed: 7 steps: 7 guidance: 4 "
       "width: 136 height: 104"},
      {"strip", "prompt: 'blue sea' seed: 8 steps: 3 guidance: 0 width: 64 height: 24"},
      {"defaults", "prompt: 'white dunes at night' seed: 9"}};
  return Request(requests.at(name));
}

bool IsRunning(pid_t pid) {
  std::error_code gone;
  return !std::filesystem::read_symlink(absl::StrCat("/proc/", pid, "/exe"), gone).empty();
}

}  // namespace tessera::testing
