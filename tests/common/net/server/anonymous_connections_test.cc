#include "common/net/server/anonymous_connections.h"

#include <sys/socket.h>
#include <unistd.h>

#include <gmock/gmock.h>

namespace tessera {
namespace {

struct SocketPair {
  SocketPair() { socketpair(AF_UNIX, SOCK_STREAM, 0, ends); }
  ~SocketPair() {
    for (const int end : ends) close(end);
  }
  bool is_shut() const {
    char byte = 0;
    return recv(ends[1], &byte, 1, MSG_DONTWAIT) == 0;
  }

  int ends[2] = {-1, -1};
};

TEST(AnonymousConnections, ShutDownTheOldestThatIsStillAnonymousAndOpen) {
  AnonymousConnections anonymous(/*limit=*/1);
  const SocketPair known, oldest, closed, successor, newest;
  anonymous.Add(known.ends[0]);
  anonymous.Remove(known.ends[0]);
  anonymous.Add(oldest.ends[0]);
  EXPECT_FALSE(oldest.is_shut());
  anonymous.Add(closed.ends[0]);
  EXPECT_TRUE(oldest.is_shut());
  dup2(successor.ends[0], closed.ends[0]);
  anonymous.Add(newest.ends[0]);
  EXPECT_FALSE(known.is_shut() || successor.is_shut() || newest.is_shut());
}

}  // namespace
}  // namespace tessera
