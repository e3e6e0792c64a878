// Routes that queue no job, and whose reply is one JSON text.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "common/net/server/http_errors.h"
#include "common/net/server/http_message.h"
#include "server/frontends/http/model_choice.h"
#include "server/requests/access_control.h"
#include "server/requests/request_processor.h"

namespace tessera::server {

// Sends the reply. Call it once, from any thread.
using Answer = std::function<void(absl::StatusOr<std::string> json)>;

// An error as an API words it.
using ErrorWording = WholeReply (*)(const absl::Status& error);

inline WholeReply OwnError(const absl::Status& error) {
  return {ErrorHead(error), ErrorJson(error)};
}

inline Answer AnswerBy(std::shared_ptr<HttpReply> reply, ErrorWording word,
                       std::shared_ptr<void> kept = nullptr) {
  return
      [reply = std::move(reply), word, kept = std::move(kept)](absl::StatusOr<std::string> json) {
        WholeReply whole = json.ok() ? WholeReply{JsonHead(), *std::move(json)}
                                     : word(WithLoadFailureStatus(json.status()));
        reply->Send(std::move(whole.head), std::move(whole.body));
      };
}

// Drops any body. `key` is the caller's, or the reason to refuse. `handle` runs on the HTTP thread.
inline Route Question(absl::StatusOr<std::string> key, ErrorWording word,
                      std::function<void(const std::string& key, const Answer&)> handle) {
  return {
      [key = std::move(key), word, handle = std::move(handle)](const HttpBody&, const auto& reply) {
        const Answer answer = AnswerBy(reply, word);
        key.ok() ? handle(*key, answer) : answer(key.status());
      }};
}

using BodyHandler = std::function<void(const std::string& key, HttpBody, const Answer&)>;

// The same with a body. It counts as an open stream for as long as its answer is kept.
inline Route QuestionWithBody(AccessControl::Pass pass, size_t max_body_bytes, ErrorWording word,
                              BodyHandler handle) {
  Route route = {.max_body_bytes = max_body_bytes, .upload = std::move(pass.upload)};
  route.handle = [pass = std::move(pass), word, handle = std::move(handle)](HttpBody body,
                                                                            const auto& reply) {
    const Answer answer = AnswerBy(reply, word, pass.place);
    const absl::Status status = pass.status.ok() ? body.status : pass.status;
    status.ok() ? handle(pass.key, std::move(body), answer) : answer(status);
  };
  return route;
}

// A reply of the RequestProcessor that answers with what `render` makes of its message.
template <typename Message>
RequestProcessor::Reply<Message> Answering(
    Answer answer, std::function<absl::StatusOr<std::string>(const Message&)> render) {
  return [answer = std::move(answer),
          render = std::move(render)](const absl::StatusOr<Message>& message) {
    answer(message.ok() ? render(*message) : message.status());
  };
}

}  // namespace tessera::server
