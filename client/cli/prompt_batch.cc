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

namespace tessera::cli {
namespace {

// Thread-safe.
class PromptBatch {
 public:
  PromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
              const std::vector<Prompt>& prompts, const Destination& destination, bool json)
      : client_(connection),
        timeout_(connection.timeout),
        request_(request),
        prompts_(prompts),
        destination_(destination),
        json_(json),
        steps_of_(prompts.size()) {}

  // Runs prompts until none is left.
  void Work() {
    while (const std::optional<int> index = TakePrompt()) {
      Saver saver(destination_, FirstPicture(*index));
      Record(*index, Send(*index, saver), saver);
    }
  }

  absl::Status Outcome() {
    const std::lock_guard lock(mutex_);
    if (failed_ == 0) return absl::OkStatus();
    std::string message = absl::StrCat(failed_, " of ", prompts_.size(), " prompts failed");
    if (next_ < std::ssize(prompts_)) {
      absl::StrAppend(&message, ", and those from line ", prompts_[next_].line,
                      " on were not tried");
    }
    return {latest_failure_, message};
  }

 private:
  std::optional<int> TakePrompt() {
    const std::lock_guard lock(mutex_);
    if (hopeless_ || next_ == std::ssize(prompts_)) return std::nullopt;
    return next_++;
  }

  int FirstPicture(int index) const { return index * PictureCount(request_); }

  absl::StatusOr<v1::Summary> Send(int index, Saver& saver) {
    v1::GenerateRequest request = request_;
    request.set_prompt(prompts_[index].text);
    if (request.has_seed()) request.set_seed(request.seed() + FirstPicture(index));
    const Client::Callbacks callbacks = {
        .on_progress = [&](const v1::Progress& progress) { Advance(index, progress); },
        .on_image =
            [&](const v1::Image& image, const std::string& file) {
              const std::lock_guard lock(mutex_);
              bar_.Erase();
              return saver.Take(image, file);
            },
        .on_retry = [&](const absl::Status& cause) { ExplainRetry(cause); }};

    const absl::Time deadline = absl::Now() + timeout_;
    while (true) {
      absl::StatusOr<v1::Summary> summary = client_.Generate(request, callbacks);
      const std::optional<absl::Duration> delay = Client::OverloadDelay(summary.status());
      if (!delay || absl::Now() + *delay > deadline) return summary;
      // Uneven, so that the threads do not all come back at once.
      absl::SleepFor(*delay * absl::Uniform(absl::BitGen(), 1.0, 1.5));
    }
  }

  void Advance(int index, const v1::Progress& progress) {
    const std::lock_guard lock(mutex_);
    explained_retry_ = false;
    steps_each_ = progress.total_steps();
    SetSteps(index, progress.completed_steps());
    Draw();
  }

  // Once for all the threads that lose the server together.
  void ExplainRetry(const absl::Status& cause) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(explained_retry_, true)) return;
    bar_.Erase();
    SayRetry(cause);
  }

  void Record(int index, const absl::StatusOr<v1::Summary>& summary, Saver& saver) {
    const std::lock_guard lock(mutex_);
    const auto say = [&](const std::string& text) {
      std::cerr << "line " << prompts_[index].line << ": " << text << '\n';
    };
    bar_.Erase();
    const absl::Status status = saver.Finish(summary.status());
    if (json_) {
      Json report = saver.Report(prompts_[index].text, summary);
      report["line"] = prompts_[index].line;
      PrintJson(report, kOneLine);
    }
    if (status.ok()) {
      for (const std::string& warning : summary->warnings()) say("warning: " + warning);
    } else {
      say(Explain(status));
      ++failed_;
      latest_failure_ = status.code();
      hopeless_ = hopeless_ || absl::IsUnavailable(status) || absl::IsUnauthenticated(status);
      SetSteps(index, 0);
    }
    Draw();
  }

  // These two need the mutex. The bar leaves out the prompts that have failed.
  void SetSteps(int index, int steps) { steps_ += steps - std::exchange(steps_of_[index], steps); }
  void Draw() { bar_.Update(steps_, steps_each_ * (std::ssize(prompts_) - failed_)); }

  const Client client_;
  const absl::Duration timeout_;
  const v1::GenerateRequest& request_;
  const std::vector<Prompt>& prompts_;
  const Destination& destination_;
  const bool json_;

  std::mutex mutex_;  // For what follows, the output and the writing of files.
  ProgressBar bar_;
  std::vector<int> steps_of_;  // Completed, by prompt.
  int64_t steps_ = 0;          // Their sum.
  int64_t steps_each_ = 0;     // Of a whole prompt, once the server has said.
  int next_ = 0;
  int failed_ = 0;
  absl::StatusCode latest_failure_ = absl::StatusCode::kOk;
  bool hopeless_ = false;
  bool explained_retry_ = false;
};

}  // namespace

absl::Status RunPromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
                            const std::vector<Prompt>& prompts, const Destination& destination,
                            const GenerateOptions& options) {
  PromptBatch batch(connection, request, prompts, destination, options.json);
  std::vector<std::jthread> threads(std::min<size_t>(options.concurrency, prompts.size()));
  for (std::jthread& thread : threads) thread = std::jthread([&] { batch.Work(); });
  threads.clear();
  return batch.Outcome();
}

}  // namespace tessera::cli
