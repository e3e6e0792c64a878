#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/base/fair_share.h"
#include "common/base/limits.h"
#include "common/base/secrets.h"
#include "common/net/server/byte_budget.h"

namespace tessera::server {

// Of the requests that are being received or parsed, through all frontends together.
inline constexpr int64_t kMaxArrivingBytes = int64_t{8} * kMaxRequestBytes;
// So small a request is never refused for its bytes, and is parsed on the thread that received it.
inline constexpr int64_t kSmallRequestBytes = 16 << 10;

// For clients that know only HTTP Basic. The key is the password, or else the user's name. Any
// other Authorization header comes back as it is.
std::string BasicAsBearer(const std::string& authorization);

// Who may call, and how many at once, through all frontends together. All of it is decided from a
// call's headers. Thread-safe.
class AccessControl {
 public:
  struct Pass {
    absl::Status status;  // UNAUTHENTICATED, or overloaded.
    std::string key;      // Its name, if the caller has one.
    // These are null unless the call is admitted. The first counts as an open stream: keep it until
    // the client has taken the whole reply. The second is for the request's bytes as they arrive.
    std::shared_ptr<void> place;
    std::shared_ptr<ByteBudget::Reservation> upload;
  };

  // With no `api_keys`, every caller is admitted.
  AccessControl(const Keyring& api_keys, int max_streams);

  // Both take the value of an Authorization header, empty if there is none. The first returns the
  // key's name, which is empty on a server without keys.
  absl::StatusOr<std::string> Authenticate(const std::string& authorization) const;
  Pass Enter(const std::string& authorization);

  bool has_keys() const { return !api_keys_.empty(); }
  int open_streams() const;

 private:
  const Keyring& api_keys_;
  const ByteBudget arriving_;
  mutable std::mutex mutex_;
  FairShare streams_;
};

}  // namespace tessera::server
