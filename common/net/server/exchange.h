#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <absl/time/time.h>

#include "common/net/server/body_reader.h"
#include "common/net/server/http_message.h"
#include "common/net/server/poller.h"

struct MHD_Connection;

namespace tessera {

// One request and its reply, as libmicrohttpd drives them. While there is nothing to send, the
// connection is suspended, and only its end is watched for. Lives on the HTTP thread.
class Exchange final : public HttpReply, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(MHD_Connection* connection, const HttpRequest& request, Route route,
           std::shared_ptr<Poller> poller);

  // The library's calls. It closes the connection after a false.
  bool OnHeaders();
  // With no bytes at the body's end, and again whenever it is resumed without a response.
  bool OnBody(std::string_view bytes);
  void OnCompleted();

  // Refuses a body that has been arriving for longer than `timeout`. The reply can only follow its
  // end, so after as long again the connection is closed.
  void CheckDeadline(absl::Duration timeout);

  void Send(HttpHead head, std::string body) override;
  void Begin(HttpHead head) override;
  void Write(std::string piece, std::function<void(bool)> done) override;
  void End() override;
  void OnClose(std::function<void()> task) override;

 private:
  // From any thread: makes the change on the HTTP thread, and has the library look again.
  void Change(std::function<void()> change);
  void Suspend();
  void Resume();
  bool Respond();
  ssize_t Read(char* buffer, size_t size);

  MHD_Connection* connection_;  // Null once the exchange is over.
  const int socket_;
  const std::shared_ptr<Poller> poller_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Route route_;
  BodyReader reader_;
  bool is_suspended_ = false;
  bool has_hung_up_ = false;
  std::optional<HttpHead> head_;
  bool is_stream_ = false;
  bool is_ended_ = false;
  std::string output_;  // The whole body, or a stream's current piece.
  size_t taken_ = 0;    // Of that piece.
  std::function<void(bool)> on_taken_;
  std::function<void()> on_close_;
};

}  // namespace tessera
