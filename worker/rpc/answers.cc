#include "worker/rpc/answers.h"

#include <thread>

#include "common/base/serial_executor.h"
#include "common/base/text.h"

namespace tessera::rpc {
namespace {

wire::WorkerMessage AnswerTo(const wire::Question& question, engine::Engine& engine) {
  wire::WorkerMessage message;
  wire::Answer& answer = *message.mutable_answer();
  answer.set_number(question.number());
  if (question.has_read_loras()) {
    const auto& names = question.read_loras().names();
    engine.PreloadLoras({names.begin(), names.end()});
  } else if (question.has_count_chunks()) {
    answer.set_text_chunks(engine.CountChunks(question.count_chunks()));
  } else if (const auto count = engine.CountTokens(question.count_tokens()); count.ok()) {
    *answer.mutable_token_count() = *count;
  } else {
    answer.set_refusal(OneLine(std::string(count.status().message())));
  }
  return message;
}

}  // namespace

void StartAnswering(CoordinatorLink& link, engine::Engine& engine) {
  std::thread([&link, &engine] {
    SerialExecutor reader;  // So that no count waits for a disk.
    for (;;) {
      const wire::Question question = link.ReceiveQuestion();
      const auto answer = [&link, &engine, question] { link.Send(AnswerTo(question, engine)); };
      question.has_read_loras() ? reader.Post(answer) : answer();
    }
  }).detach();
}

}  // namespace tessera::rpc
