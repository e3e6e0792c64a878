#include "common/net/server/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace tessera {

Poller::Poller()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  WakeOn(bell_);
}

Poller::~Poller() {
  close(bell_);
  close(epoll_);
}

void Poller::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return;
  posted_.push_back(std::move(task));
  eventfd_write(bell_, 1);
}

void Poller::WakeOn(int descriptor) const {
  epoll_event event = {.events = EPOLLIN, .data = {.fd = descriptor}};
  epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event);
}

void Poller::WatchHangUp(int socket, bool may_half_close, std::function<void()> task) {
  watched_[socket] = std::move(task);
  epoll_event event = {.events = may_half_close ? EPOLLHUP : EPOLLRDHUP, .data = {.fd = socket}};
  epoll_ctl(epoll_, EPOLL_CTL_ADD, socket, &event);
}

void Poller::Unwatch(int socket) {
  watched_.erase(socket);
  epoll_ctl(epoll_, EPOLL_CTL_DEL, socket, nullptr);
}

void Poller::Poll(int milliseconds) {
  std::array<epoll_event, 64> events = {};
  const int count = epoll_wait(epoll_, events.data(), events.size(), milliseconds);
  // First, so that a client that has only closed its own half still gets a reply that is ready.
  RunPosted();
  for (int i = 0; i < count; ++i) HangUp(events[i].data.fd);
}

void Poller::Close() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  RunPosted();
  while (!watched_.empty()) HangUp(watched_.begin()->first);
}

void Poller::RunPosted() {
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(mutex_);
    tasks.swap(posted_);
    eventfd_t rings = 0;
    eventfd_read(bell_, &rings);
  }
  for (const auto& task : tasks) task();
}

void Poller::HangUp(int socket) {
  if (const auto watch = watched_.extract(socket)) watch.mapped()();
}

}  // namespace tessera
