#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

namespace tessera {

// What the HTTP thread waits on: descriptors, and tasks from other threads.
class Poller {
 public:
  Poller();
  ~Poller();

  // From any thread. Tasks run in order, and after Close are dropped.
  void Post(std::function<void()> task);

  // Makes Poll return while `descriptor` is readable.
  void WakeOn(int descriptor) const;
  // Has Poll call `task`, which must Unwatch, when the peer resets the socket or, unless it
  // `may_half_close`, closes it.
  void WatchHangUp(int socket, bool may_half_close, std::function<void()> task);
  void Unwatch(int socket);

  // Waits for any of those, with -1 for no limit, and runs the tasks.
  void Poll(int milliseconds);
  // Takes every watched peer for gone.
  void Close();

 private:
  void RunPosted();
  void HangUp(int socket);

  const int epoll_;
  const int bell_;
  std::map<int, std::function<void()>> watched_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  bool is_closed_ = false;
};

}  // namespace tessera
