#include "server/cluster/served_files.h"

#include <string>

#include <absl/strings/str_cat.h>

namespace tessera::server {
namespace {

// Empty if there is none.
std::string FirstChange(const ServedFiles::Files& first, const ServedFiles::Files& now) {
  int i = 0;
  while (i < first.size() && i < now.size() && first[i].digest() == now[i].digest()) ++i;
  if (i == now.size()) return i == first.size() ? "" : first[i].path() + " is gone";
  if (i == first.size()) return now[i].path() + " is new";
  if (now[i].path() == first[i].path()) return now[i].path() + " has other contents";
  return absl::StrCat(now[i].path(), " is read in place of ", first[i].path(), ", and differs");
}

}  // namespace

std::optional<ServedFiles::Refusal> ServedFiles::Admit(const std::map<int, Files>& by_rank) {
  std::pair<int, Files> first = first_.value_or(*by_rank.begin());
  for (const auto& [rank, files] : by_rank) {
    const std::string change = FirstChange(first.second, files);
    if (change.empty()) continue;
    return Refusal{rank,
                   absl::FailedPreconditionError(absl::StrCat(
                       "rank ", rank, " is refused: its model is not the one that rank ",
                       first.first, " loaded when the server started: ", change,
                       "; restore the files, or restart the server to serve new ones")),
                   change};
  }
  first_ = std::move(first);
  return std::nullopt;
}

}  // namespace tessera::server
