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
  absl::Status status;
  if (question.has_read_loras()) {
    const auto& names = question.read_loras().names();
    status = engine.PreloadLoras(question.model(), {names.begin(), names.end()});
  } else if (question.has_count_chunks()) {
    const auto chunks = engine.CountChunks(question.model(), question.count_chunks());
    if (chunks.ok()) answer.set_text_chunks(*chunks);
    status = chunks.status();
  } else {
    const auto count = engine.CountTokens(question.model(), question.count_tokens());
    if (count.ok()) *answer.mutable_token_count() = *count;
    status = count.status();
  }
  if (!status.ok()) answer.set_refusal(OneLine(std::string(status.message())));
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

void StartOpeningModels(CoordinatorLink& link, const engine::Engine& engine,
                        const Coordinates& place) {
  std::thread([&link, &engine, place] {
    for (;;) {
      const wire::ModelOrder order = link.ReceiveOpen();
      link.Send(ToWire(order, engine.OpenModel(order.name()), place, /*usage=*/{}));
    }
  }).detach();
}

}  // namespace tessera::rpc
