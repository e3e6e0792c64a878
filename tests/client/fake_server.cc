#include "tests/client/fake_server.h"

#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/server_builder.h>

#include "common/base/child_process.h"
#include "common/media/image.h"

namespace tessera::testing {
namespace {

constexpr int kFakeSide = 32;
constexpr int kFakeFrames = 9;

void SendFrame(grpc::ServerWriter<v1::GenerateResponse>& stream, v1::Image image) {
  const std::vector<uint8_t> pixels(size_t{3} * kFakeSide * kFakeSide,
                                    FakeServer::FakeGrey(image.index(), image.frame()));
  const std::string file = media::Encode(pixels.data(), {kFakeSide, kFakeSide}, {}).value();
  image.set_width(kFakeSide);
  image.set_height(kFakeSide);
  image.set_byte_count(file.size());
  v1::GenerateResponse response;
  *response.mutable_image() = image;
  stream.Write(response);
  for (const std::string& half : {file.substr(0, file.size() / 2), file.substr(file.size() / 2)}) {
    response.mutable_chunk()->set_index(image.index());
    response.mutable_chunk()->set_data(half);
    stream.Write(response);
  }
}

}  // namespace

CommandResult RunTessera(const ScratchFolder& folder, const std::vector<std::string>& arguments,
                         const std::vector<std::string>& variables, const std::string& output) {
  const ScratchFolder outputs;
  std::vector<std::string> command = {
      "/bin/sh",      "-c",           R"(exec "$@" >"$0/1" 2>"$0/2" )" + output,
      outputs.path(), "/usr/bin/env", "-C",
      folder.path()};
  command.insert(command.end(), variables.begin(), variables.end());
  command.push_back(Program("tessera"));
  command.insert(command.end(), arguments.begin(), arguments.end());
  return {OutputOf(command).ok(), ReadFile(outputs / "1"), ReadFile(outputs / "2")};
}

std::set<std::string> NamesIn(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

FakeServer::FakeServer(Script script) : script_(std::move(script)) {
  int port = 0;
  server_ = grpc::ServerBuilder()
                .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                .RegisterService(this)
                .BuildAndStart();
  address_ = absl::StrCat("127.0.0.1:", port);
}

CommandResult FakeServer::Run(const std::vector<std::string>& arguments,
                              std::vector<std::string> variables, const std::string& output) const {
  variables.push_back("TESSERA_SERVER=" + address_);
  return RunTessera(folder_, arguments, variables, output);
}

std::vector<std::string> FakeServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

std::vector<std::string> FakeServer::callers() const {
  const std::lock_guard lock(mutex_);
  return callers_;
}

grpc::Status FakeServer::Generate(grpc::ServerContext* /*context*/,
                                  const v1::GenerateRequest* request,
                                  grpc::ServerWriter<v1::GenerateResponse>* stream) {
  const int call = Record(*request);
  for (const std::string& name : script_.intruders) WriteFile(folder_ / name, "intruder");
  v1::GenerateResponse response;
  if (!script_.endless_prompt.empty()) {
    const bool is_endless = request->prompt() == script_.endless_prompt;
    if (is_endless) endless_started_ = true;
    response.mutable_progress();
    for (int tick = 0; (is_endless || !endless_started_) && !gave_up_; ++tick) {
      if (!stream->Write(response)) return grpc::Status::CANCELLED;
      if (tick == 2000) gave_up_ = true;
      absl::SleepFor(absl::Milliseconds(10));
    }
  }
  if (request->preview_interval() > 0) {
    for (const char* rough : {"first", "second"}) {
      response.mutable_preview()->set_data(rough);
      stream->Write(response);
    }
  }
  const int asked = request->has_frames() ? request->frames() : kFakeFrames;
  const int frames = script_.task == v1::TASK_VIDEO ? asked : 0;
  int sent = 0;
  for (int index = 0; index < std::max(1, request->count()); ++index) {
    for (int frame = 0; frame < std::max(1, frames); ++frame) {
      if (IsCut(call, sent++)) return {script_.failure, "cut"};
      v1::Image image;
      image.set_index(index);
      image.set_seed(request->seed() + index);
      image.set_frame(frame);
      image.set_frame_count(frames);
      if (frame + 1 >= frames) image.mutable_timings()->set_decode_seconds(0.25);
      SendFrame(*stream, image);
    }
  }
  v1::Settings& settings = *response.mutable_summary()->mutable_settings();
  response.mutable_summary()->set_model("fake");
  settings.set_frames(frames);
  for (const std::string& name : script_.approximations) settings.add_approximations(name);
  stream->Write(response);
  return grpc::Status::OK;
}

grpc::Status FakeServer::Complete(grpc::ServerContext* context, const v1::CompleteRequest* request,
                                  grpc::ServerWriter<v1::CompleteResponse>* stream) {
  const int call = Record(*request);
  RecordCaller(*context);
  v1::CompleteResponse response;
  int sent = 0;
  for (const std::string& piece : script_.pieces) {
    if (IsCut(call, sent)) return {script_.failure, "cut"};
    response.mutable_piece()->set_text(piece);
    response.mutable_piece()->set_token(sent++ + (script_.forgetful ? call : 0));
    stream->Write(response);
  }
  v1::CompletionSummary& summary = *response.mutable_summary();
  summary.set_ending(v1::ENDING_STOP_STRING);
  summary.set_model("fake");
  summary.set_prompt_tokens(3);
  summary.set_completion_tokens(sent);
  summary.set_seed(request->seed());
  summary.set_flops(1e6 * sent);
  summary.add_warnings("it is made up");
  for (const std::string& name : script_.approximations) summary.add_approximations(name);
  stream->Write(response);
  return grpc::Status::OK;
}

grpc::Status FakeServer::GetModelInfo(grpc::ServerContext* context,
                                      const v1::GetModelInfoRequest* /*request*/,
                                      v1::ModelInfo* info) {
  RecordCaller(*context);
  if (script_.loading) return {grpc::UNAVAILABLE, "loading"};
  info->set_name("fake");
  info->set_task(script_.task);
  info->mutable_defaults()->set_frames(kFakeFrames);
  info->mutable_defaults()->set_frame_rate(24);
  info->mutable_limits()->set_max_frames(257);
  return grpc::Status::OK;
}

grpc::Status FakeServer::ListModels(grpc::ServerContext* context,
                                    const v1::ListModelsRequest* /*request*/, v1::ModelList* list) {
  RecordCaller(*context);
  list->add_models()->set_name("fake");
  return grpc::Status::OK;
}

grpc::Status FakeServer::GetClusterInfo(grpc::ServerContext* context,
                                        const v1::GetClusterInfoRequest* /*request*/,
                                        v1::ClusterInfo* info) {
  RecordCaller(*context);
  google::protobuf::TextFormat::ParseFromString(
      R"(layout: "patch=2" dtype: "bf16" quantize: "fp8" kernels: "fused"
         queued_images: 5 running_images: 2
         left_out { form: "group_norm" reason: "differs\nby 3" }
         workers { device: "cuda:0" pid: 41 ready: true load: 0.5
                   memory { weight_bytes: 5000000000 peak_bytes: 9000000000 } }
         workers { rank: 1 host: "far" device: "cuda:1" place { patch: 1 } })",
      info);
  return grpc::Status::OK;
}

int FakeServer::Record(const google::protobuf::Message& request) {
  const std::lock_guard lock(mutex_);
  requests_.push_back(request.ShortDebugString());
  return static_cast<int>(requests_.size()) - 1;
}

void FakeServer::RecordCaller(const grpc::ServerContext& context) {
  const auto& metadata = context.client_metadata();
  const auto key = metadata.find("authorization");
  const std::lock_guard lock(mutex_);
  callers_.push_back(key == metadata.end() ? ""
                                           : std::string(key->second.begin(), key->second.end()));
}

bool FakeServer::IsCut(int call, int sent) const {
  return call < std::ssize(script_.cuts) && script_.cuts[call] == sent;
}

}  // namespace tessera::testing
