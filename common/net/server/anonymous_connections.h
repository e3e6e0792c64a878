#pragma once

#include <sys/types.h>

#include <cstddef>
#include <list>
#include <map>
#include <mutex>

namespace tessera {

// The connections, on all guarded ports, that have yet to show a key, a token or a certificate.
// Past a limit the oldest is shut down, so that they cannot take the descriptors and the memory
// that other callers need, nor keep a newcomer out. Thread-safe.
class AnonymousConnections {
 public:
  // A quarter of the process's descriptors, and 4096 at most.
  static size_t DefaultLimit();

  explicit AnonymousConnections(size_t limit = DefaultLimit()) : limit_(limit) {}

  // Its owner may close the socket at any time, without saying so.
  void Add(int socket);
  // Its caller is known from now on.
  void Remove(int socket);

 private:
  struct Connection {
    int socket;
    ino_t inode;  // Tells it from a later file with the same descriptor.
  };

  void Forget(int socket);

  const size_t limit_;
  std::mutex mutex_;
  std::list<Connection> by_age_;
  std::map<int, std::list<Connection>::iterator> by_socket_;
};

}  // namespace tessera
