#include "client/cli/load.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <list>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "common/net/channel.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace tessera::cli {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Thread-safe.
class LoadRun {
 public:
  LoadRun(const Client::Options& connection, const std::vector<AnyRequest>& mix)
      : mix_(mix),
        measured_{.turns = std::vector<Turns>(mix.size())},
        prober_([this, connection](const std::stop_token& stop) { Probe(connection, stop); }) {}

  // Returns false once the run has failed.
  bool Send(const Client& client, Clock::time_point due) {
    const size_t turn = sent_++ % mix_.size();
    Turns& turns = measured_.turns[turn];
    const absl::Status status = std::visit(
        [&](const auto& request) { return Measure(client, request, due, turns); }, mix_[turn]);
    const double seconds = SecondsSince(due);
    const std::lock_guard lock(mutex_);
    if (status.ok()) {
      measured_.seconds["end_to_end"].push_back(seconds);
      turns.seconds.push_back(seconds);
    }
    if (Client::OverloadDelay(status)) {
      ++measured_.refused;
    } else {
      status_.Update(status);
    }
    return status_.ok();
  }

  absl::StatusOr<Measurements> Finish() {
    const double wall_seconds = SecondsSince(start_);
    prober_ = {};
    if (!status_.ok()) return status_;
    measured_.wall_seconds = wall_seconds;
    if (measured_.seconds.contains("decode")) {
      measured_.images = static_cast<int>(measured_.seconds["decode"].size());
    }
    return measured_;
  }

 private:
  absl::Status Measure(const Client& client, const v1::GenerateRequest& request,
                       Clock::time_point /*due*/, Turns& turns) {
    const auto on_progress = [&](const v1::Progress& progress) {
      if (progress.step_seconds() > 0) Record("step", progress.step_seconds());
    };
    const auto on_image = [&](const v1::Image& image, const std::string& /*file*/) {
      if (image.frame() + 1 < image.frame_count()) return absl::OkStatus();
      Record("queue", image.timings().queue_seconds());
      Record("text_encode", image.timings().text_encode_seconds());
      Record("decode", image.timings().decode_seconds());
      Record("image_encode", image.timings().image_encode_seconds());
      return absl::OkStatus();
    };
    const absl::StatusOr<v1::Summary> summary = client.Generate(request, {on_progress, on_image});
    const std::lock_guard lock(mutex_);
    if (!summary.ok()) return summary.status();
    turns.settings = summary->settings();
    measured_.frames += int64_t{std::max(1, request.count())} * turns.settings.frames();
    return absl::OkStatus();
  }

  absl::Status Measure(const Client& client, const v1::CompleteRequest& request,
                       Clock::time_point due, Turns& turns) {
    const char* part = "first_token";
    Clock::time_point since = due;
    const auto on_piece = [&](const v1::Piece& /*piece*/) {
      Record(std::exchange(part, "next_token"), SecondsSince(since));
      since = Clock::now();
      return absl::OkStatus();
    };
    const absl::StatusOr<v1::CompletionSummary> summary = client.Complete(request, {on_piece});
    if (!summary.ok()) return summary.status();
    const std::lock_guard lock(mutex_);
    *turns.settings.mutable_approximations() = summary->approximations();
    turns.prompt_tokens = summary->prompt_tokens();
    turns.completion_tokens += summary->completion_tokens();
    measured_.flops += summary->flops();
    return absl::OkStatus();
  }

  void Record(const char* part, double seconds) {
    const std::lock_guard lock(mutex_);
    measured_.seconds[part].push_back(seconds);
  }

  void Probe(const Client::Options& connection, const std::stop_token& stop) {
    const auto health =
        grpc::health::v1::Health::NewStub(OpenChannel(connection.address, {connection.tls}));
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
      grpc::health::v1::HealthCheckResponse response;
      const Clock::time_point sent = Clock::now();
      health->Check(&context, {}, &response);
      Record("health", SecondsSince(sent));
    }
  }

  const std::vector<AnyRequest>& mix_;
  std::atomic<size_t> sent_ = 0;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Measurements measured_;
  absl::Status status_;
  std::jthread prober_;
};

}  // namespace

absl::StatusOr<Measurements> RunClosedLoop(const Client::Options& connection,
                                           const std::vector<AnyRequest>& mix, int requests,
                                           int clients) {
  LoadRun run(connection, mix);
  std::atomic<int> left = requests;
  std::vector<std::jthread> threads(clients);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Client client(connection);
      while (left-- > 0 && run.Send(client, Clock::now())) {
      }
    });
  }
  threads.clear();
  return run.Finish();
}

absl::StatusOr<Measurements> RunOpenLoop(const Client::Options& connection,
                                         const std::vector<AnyRequest>& mix, int requests,
                                         double per_second) {
  LoadRun run(connection, mix);
  const Client client(connection);
  std::mt19937 generator;
  std::exponential_distribution<double> gap(per_second);
  std::list<std::future<bool>> calls;
  bool sound = true;
  Clock::time_point due = Clock::now();
  for (int i = 0; i < requests && sound; ++i) {
    std::this_thread::sleep_until(due);
    calls.push_back(std::async(std::launch::async, [&, due] { return run.Send(client, due); }));
    due +=
        std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(gap(generator)));
    std::erase_if(calls, [&](std::future<bool>& call) {
      if (call.wait_for(Clock::duration(0)) != std::future_status::ready) return false;
      sound = call.get() && sound;
      return true;
    });
  }
  calls.clear();
  return run.Finish();
}

}  // namespace tessera::cli
