#include "worker/tasks/samplers/fallback.h"

#include <mutex>
#include <set>

#include <absl/strings/str_cat.h>

#include "common/base/log.h"

namespace tessera::tasks {

void WarnOfFallback(const std::string& reason, const std::string& name) {
  static std::mutex mutex;
  static std::set<std::string> told;
  const std::lock_guard lock(mutex);
  if (told.insert(reason).second) Warn(absl::StrCat(reason, ", so the default sampler is ", name));
}

}  // namespace tessera::tasks
