#include "common/net/server/anonymous_connections.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace tessera {
namespace {

ino_t InodeOf(int descriptor) {
  struct stat file = {};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

size_t AnonymousConnections::DefaultLimit() {
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<size_t>(descriptors.rlim_cur / 4, 4096);
}

void AnonymousConnections::Add(int socket) {
  const std::lock_guard lock(mutex_);
  Forget(socket);
  by_socket_[socket] = by_age_.insert(by_age_.end(), {socket, InodeOf(socket)});
  if (by_age_.size() <= limit_) return;
  const Connection oldest = by_age_.front();
  Forget(oldest.socket);
  // A copy, which cannot turn into another file between the check and the use.
  const int copy = fcntl(oldest.socket, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return;
  if (InodeOf(copy) == oldest.inode) shutdown(copy, SHUT_RDWR);
  close(copy);
}

void AnonymousConnections::Remove(int socket) {
  const std::lock_guard lock(mutex_);
  Forget(socket);
}

void AnonymousConnections::Forget(int socket) {
  if (const auto entry = by_socket_.extract(socket)) by_age_.erase(entry.mapped());
}

}  // namespace tessera
