#include "common/net/server/exchange.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include <utility>

#include "common/net/server/http_errors.h"

namespace tessera {

Exchange::Exchange(MHD_Connection* connection, const HttpRequest& request, Route route,
                   std::shared_ptr<Poller> poller)
    : connection_(connection),
      socket_(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd),
      poller_(std::move(poller)),
      route_(std::move(route)),
      reader_(request, route_) {}

bool Exchange::OnHeaders() { return !reader_.may_skip() || OnBody({}); }

bool Exchange::OnBody(std::string_view bytes) {
  if (!bytes.empty()) return reader_.Add(bytes);
  if (route_.handle) std::exchange(route_.handle, nullptr)(reader_.Take(), shared_from_this());
  if (has_hung_up_) return false;
  if (head_) return Respond();
  Suspend();
  return true;
}

void Exchange::OnCompleted() {
  connection_ = nullptr;
  if (on_close_) std::exchange(on_close_, nullptr)();
  if (on_taken_) std::exchange(on_taken_, nullptr)(false);
}

void Exchange::CheckDeadline(absl::Duration timeout) {
  const absl::Duration age = absl::FromChrono(std::chrono::steady_clock::now() - start_);
  if (!route_.handle || age < timeout) return;
  reader_.Refuse(WithHttpStatus(408, UploadTimeoutError(timeout)));
  if (age >= 2 * timeout) shutdown(socket_, SHUT_RDWR);
}

void Exchange::Send(HttpHead head, std::string body) {
  Change([this, head = std::move(head), body = std::move(body)]() mutable {
    head_ = std::move(head);
    output_ = std::move(body);
  });
}

void Exchange::Begin(HttpHead head) {
  Change([this, head = std::move(head)] {
    head_ = head;
    is_stream_ = true;
  });
}

void Exchange::Write(std::string piece, std::function<void(bool)> done) {
  Change([this, piece = std::move(piece), done = std::move(done)]() mutable {
    if (connection_ == nullptr) return done(false);
    output_ = std::move(piece);
    taken_ = 0;
    on_taken_ = std::move(done);
  });
}

void Exchange::End() {
  Change([this] { is_ended_ = true; });
}

void Exchange::OnClose(std::function<void()> task) {
  poller_->Post([self = shared_from_this(), task = std::move(task)] {
    if (self->connection_ == nullptr) return task();
    self->on_close_ = task;
  });
}

void Exchange::Change(std::function<void()> change) {
  poller_->Post([self = shared_from_this(), change = std::move(change)] {
    change();
    self->Resume();
  });
}

void Exchange::Suspend() {
  if (std::exchange(is_suspended_, true)) return;
  MHD_suspend_connection(connection_);
  poller_->WatchHangUp(socket_, route_.may_half_close, [this] {
    has_hung_up_ = true;
    Resume();
  });
}

void Exchange::Resume() {
  if (!std::exchange(is_suspended_, false)) return;
  poller_->Unwatch(socket_);
  MHD_resume_connection(connection_);
}

bool Exchange::Respond() {
  constexpr size_t kBlockBytes = 16 << 10;
  const auto read = [](void* self, uint64_t, char* buffer, size_t size) {
    return static_cast<Exchange*>(self)->Read(buffer, size);
  };
  MHD_Response* response =
      is_stream_
          ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kBlockBytes, read, this, nullptr)
          : MHD_create_response_from_buffer(output_.size(), output_.data(), MHD_RESPMEM_PERSISTENT);
  if (response == nullptr) return false;
  head_->headers["X-Content-Type-Options"] = "nosniff";
  head_->headers["Cache-Control"] = "no-cache";
  for (const auto& [name, value] : head_->headers)
    MHD_add_response_header(response, name.c_str(), value.c_str());
  const MHD_Result queued = MHD_queue_response(connection_, head_->status, response);
  MHD_destroy_response(response);
  return queued == MHD_YES;
}

ssize_t Exchange::Read(char* buffer, size_t size) {
  if (has_hung_up_) return MHD_CONTENT_READER_END_WITH_ERROR;
  const size_t count = output_.copy(buffer, size, taken_);
  taken_ += count;
  if (taken_ == output_.size() && on_taken_) std::exchange(on_taken_, nullptr)(true);
  if (count > 0) return static_cast<ssize_t>(count);
  if (is_ended_) return MHD_CONTENT_READER_END_OF_STREAM;
  Suspend();
  return 0;
}

}  // namespace tessera
