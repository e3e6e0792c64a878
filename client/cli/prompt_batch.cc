#include "client/cli/prompt_batch.h"

#include <algorithm>
#include <iostream>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <absl/random/random.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "client/cli/printing.h"
#include "client/cli/progress_bar.h"
#include "common/base/files.h"

namespace tessera::cli {
namespace {

// Thread-safe.
class PromptBatch {
 public:
  PromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
              const std::vector<Prompt>& prompts, Destination& destination, bool json)
      : client_(connection),
        timeout_(connection.timeout),
        request_(request),
        prompts_(prompts),
        destination_(destination),
        json_(json),
        steps_of_(prompts.size()),
        images_(destination.images() - destination.finished()) {}

  // Runs prompts until none is left.
  void Work() {
    while (const std::optional<int> index = TakePrompt()) Run(*index);
  }

  absl::Status Outcome() {
    const std::lock_guard lock(mutex_);
    if (failed_ == 0 && unwritable_.ok()) return absl::OkStatus();
    std::string message = unwritable_.ok() ? "" : absl::StrCat(unwritable_.message(), "; ");
    absl::StrAppend(&message, failed_, " of ", prompts_.size(), " prompts failed");
    if (next_ < std::ssize(prompts_)) {
      absl::StrAppend(&message, ", and those from line ", prompts_[next_].line,
                      " on were not tried");
    }
    return {unwritable_.ok() ? latest_failure_ : unwritable_.code(), message};
  }

 private:
  struct Steps {
    int64_t completed = 0;
    int64_t total = 0;
    int64_t images = 0;  // Those that the server has counted in `total`.

    void Add(const Steps& more) {
      completed += more.completed;
      total += more.total;
      images += more.images;
    }
  };

  std::optional<int> TakePrompt() {
    const std::lock_guard lock(mutex_);
    if (hopeless_ || !unwritable_.ok() || next_ == std::ssize(prompts_)) return std::nullopt;
    return next_++;
  }

  absl::Status KeepGoing() {
    const std::lock_guard lock(mutex_);
    if (unwritable_.ok()) return absl::OkStatus();
    return absl::CancelledError("stopped, since results cannot be written");
  }

  void Run(int index) {
    const Destination::Part& part = destination_.part(index);
    Saver saver(destination_);
    saver.ListExisting(part.first, part.count);
    const std::vector<Destination::Gap> gaps = destination_.Gaps(part.first, part.count);
    int images = 0;
    for (const Destination::Gap& gap : gaps) images += gap.count;
    std::optional<v1::Summary> summary;
    absl::Status status;
    for (const Destination::Gap& gap : gaps) {
      const absl::StatusOr<v1::Summary> reply = Send(index, gap, saver);
      status = reply.status();
      if (!status.ok()) break;
      summary = *reply;
    }
    Record(index, images, status, summary && status.ok() ? &*summary : nullptr, saver);
  }

  absl::StatusOr<v1::Summary> Send(int index, const Destination::Gap& gap, Saver& saver) {
    v1::GenerateRequest request = request_;
    request.set_prompt(prompts_[index].text);
    if (const auto& settings = prompts_[index].settings) {
      if (absl::Status status = settings->ApplyTo(request); !status.ok()) return status;
    }
    const Destination::Part& part = destination_.part(index);
    // By name, as the manifest notes it: a server that comes back may have another default.
    request.set_model(part.model->name());
    if (gap.count < part.count) request.set_count(gap.count);
    if (part.seed) request.set_seed(*part.seed + gap.first - part.first);
    if (gap.seed) request.set_seed(*gap.seed);
    Steps steps;  // Of this request.
    const Client::Callbacks callbacks = {
        .on_progress =
            [&](const v1::Progress& progress) {
              const Steps before = std::exchange(
                  steps, {progress.completed_steps(), progress.total_steps(), gap.count});
              Advance(index, {steps.completed - before.completed, steps.total - before.total,
                              steps.images - before.images});
            },
        .on_image =
            [&](const v1::Image& image, const std::string& file) {
              const std::lock_guard lock(mutex_);
              bar_.Erase();
              absl::Status status = saver.Take(gap.first + image.index(), image, file);
              unwritable_.Update(status);
              return status;
            },
        .on_retry = [&](const absl::Status& cause) { ExplainRetry(cause); },
        .keep_going = [&] { return KeepGoing(); }};

    const absl::Time deadline = absl::Now() + timeout_;
    while (true) {
      if (absl::Status status = KeepGoing(); !status.ok()) return status;
      absl::StatusOr<v1::Summary> summary = client_.Generate(request, callbacks);
      const std::optional<absl::Duration> delay = Client::OverloadDelay(summary.status());
      if (!delay || absl::Now() + *delay > deadline) return summary;
      // Uneven, so that the threads do not all come back at once.
      absl::SleepFor(*delay * absl::Uniform(absl::BitGen(), 1.0, 1.5));
    }
  }

  void Advance(int index, const Steps& more) {
    const std::lock_guard lock(mutex_);
    explained_retry_ = false;
    AddSteps(index, more);
    Draw();
  }

  // Once for all the threads that lose the server together.
  void ExplainRetry(const absl::Status& cause) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(explained_retry_, true)) return;
    bar_.Erase();
    SayRetry(cause);
  }

  // `summary` is null if the call failed, or none was needed.
  void Record(int index, int images, const absl::Status& call, const v1::Summary* summary,
              Saver& saver) {
    const std::lock_guard lock(mutex_);
    const auto say = [&](const std::string& text) {
      std::cerr << "line " << prompts_[index].line << ": " << text << '\n';
    };
    bar_.Erase();
    const absl::Status status = saver.Finish(call);
    if (json_) {
      Json report = saver.Report(prompts_[index].text, summary);
      report["line"] = prompts_[index].line;
      PrintJson(report, kOneLine);
      unwritable_.Update(FlushOutput());
    }
    if (summary != nullptr) {
      for (const std::string& warning : summary->warnings()) say("warning: " + ShownText(warning));
      const std::string line = ApproximationsLine(summary->settings());
      if (std::exchange(approximations_, line) != line) std::cerr << line;
    }
    if (!status.ok()) {
      say(Explain(status));
      ++failed_;
      latest_failure_ = status.code();
      hopeless_ = hopeless_ || absl::IsUnavailable(status) || absl::IsUnauthenticated(status) ||
                  saver.failed_a_video();
      const Steps lost = steps_of_[index];
      AddSteps(index, {-lost.completed, -lost.total, -lost.images});
      images_ -= images;
    }
    Draw();
  }

  // These two need the mutex. The bar leaves out what has failed, or was there.
  void AddSteps(int index, const Steps& more) {
    steps_of_[index].Add(more);
    steps_.Add(more);
  }
  void Draw() {
    // An image that has not started is taken to be as long as the others are on average.
    const int64_t each = steps_.total / std::max<int64_t>(1, steps_.images);
    bar_.Update(steps_.completed, steps_.total + each * (images_ - steps_.images));
  }

  const Client client_;
  const absl::Duration timeout_;
  const v1::GenerateRequest& request_;
  const std::vector<Prompt>& prompts_;
  Destination& destination_;
  const bool json_;

  std::mutex mutex_;  // For what follows, the output and the writing of files.
  ProgressBar bar_;
  std::vector<Steps> steps_of_;  // By prompt.
  Steps steps_;                  // Their sum.
  int64_t images_;
  int next_ = 0;
  int failed_ = 0;
  absl::StatusCode latest_failure_ = absl::StatusCode::kOk;
  absl::Status unwritable_;     // The first failure to write a result.
  std::string approximations_;  // As last said.
  bool hopeless_ = false;
  bool explained_retry_ = false;
};

}  // namespace

absl::Status RunPromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
                            const std::vector<Prompt>& prompts, Destination& destination,
                            const GenerateOptions& options) {
  if (destination.finished() > 0) {
    std::cerr << destination.finished() << " of " << destination.images()
              << " are there from an earlier run, and are kept\n";
  }
  PromptBatch batch(connection, request, prompts, destination, options.json);
  std::vector<std::jthread> threads(std::min<size_t>(options.concurrency, prompts.size()));
  for (std::jthread& thread : threads) thread = std::jthread([&] { batch.Work(); });
  threads.clear();
  return batch.Outcome();
}

}  // namespace tessera::cli
