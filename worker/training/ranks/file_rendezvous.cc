// Rank 0 makes the folder afresh, with a tray for each rank to write in. Each leaves a greeting
// there, which has a secret of its own, and believes nothing until rank 0's welcome quotes it.
#include "worker/training/ranks/file_rendezvous.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>
#include <iterator>
#include <utility>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include "common/base/files.h"
#include "common/base/secrets.h"
#include "worker/training/errors.h"
#include "worker/training/report/streams.h"

namespace tessera::training {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kLookAgain = absl::Milliseconds(10);
constexpr absl::Duration kRendezvousPatience = absl::Minutes(10);
constexpr absl::string_view kEntryPrefix = "entry-";

// Empty if there is no such file.
std::string ContentsOf(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

// `obstacle` returns what is still in the way, or nothing.
void Await(const std::function<std::string()>& obstacle) {
  const absl::Time deadline = absl::Now() + kRendezvousPatience;
  absl::Time hint = absl::Now() + absl::Seconds(20);
  for (std::string reason = obstacle(); !reason.empty(); reason = obstacle()) {
    if (absl::Now() > deadline) Fail(reason);
    if (absl::Now() > hint) {
      QueueWarning("still waiting: " + reason);
      hint = absl::InfiniteFuture();
    }
    absl::SleepFor(kLookAgain);
  }
}

}  // namespace

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

FileRendezvous::FileRendezvous(fs::path folder, int rank, int ranks)
    : folder_(std::move(folder)),
      rank_(rank),
      ranks_(ranks),
      store_([this](const std::string& key, const std::string& value) {
        const std::string name = absl::StrCat(kEntryPrefix, absl::BytesToHexString(key));
        Require(WriteWhole(TrayOf(rank_) / name, value));
      }) {
  const std::string host = " " + HostName();
  const std::string greeting = NewSecret() + host;
  const std::string greetings = rank == 0 ? Host(greeting) : Visit(greeting);
  for (const absl::string_view line : absl::StrSplit(greetings, '\n')) {
    if (absl::EndsWith(line, host)) ++ranks_on_this_host_;
  }
  reader_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); absl::SleepFor(kLookAgain)) DeliverEntries();
  });
}

std::string FileRendezvous::Host(const std::string& greeting) const {
  // An early rank may write into an old folder just as it is removed.
  std::error_code error;
  do {
    fs::remove_all(folder_, error);
  } while (error == std::errc::directory_not_empty ||
           error == std::errc::no_such_file_or_directory);
  if (mkdir(folder_.c_str(), S_IRWXU) != 0) {
    Fail("cannot make ", folder_.string(),
         ", where the workers meet: ", std::generic_category().message(errno));
  }
  for (int rank = 0; rank < ranks_; ++rank) fs::create_directory(TrayOf(rank));

  std::vector<std::string> greetings(ranks_);
  greetings[0] = greeting;
  Await([&] {
    std::vector<int> missing;
    for (int rank = 1; rank < ranks_; ++rank) {
      greetings[rank] = ContentsOf(TrayOf(rank) / "greeting");
      if (greetings[rank].empty()) missing.push_back(rank);
    }
    return missing.empty()
               ? ""
               : absl::StrCat("rank ", absl::StrJoin(missing, ", "), " has not come to ",
                              folder_.string(), ", which every host must see");
  });
  std::string welcome = absl::StrJoin(greetings, "\n");
  Require(WriteWhole(TrayOf(0) / "welcome", welcome));
  return welcome;
}

std::string FileRendezvous::Visit(const std::string& greeting) const {
  const fs::path own = TrayOf(rank_) / "greeting";
  std::string welcome;
  Await([&] {
    // The tray may not be there yet, or be an old one.
    if (ContentsOf(own) != greeting) WriteWhole(own, greeting).IgnoreError();
    welcome = ContentsOf(TrayOf(0) / "welcome");
    return absl::StrContains(welcome, greeting)
               ? ""
               : "not all ranks have come to " + folder_.string() + ", which every host must see";
  });
  return welcome;
}

void FileRendezvous::DeliverEntries() try {
  for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!absl::StartsWith(name, kEntryPrefix)) continue;
    const std::string key = absl::HexStringToBytes(name.substr(kEntryPrefix.size()));
    if (!store_.Has(key)) store_.Deliver(key, ContentsOf(entry));
  }
} catch (const fs::filesystem_error&) {
  // Rank 0 has closed the rendezvous.
}

void FileRendezvous::Close() {
  reader_ = {};
  std::error_code ignored;
  if (rank_ == 0) fs::remove_all(folder_, ignored);
}

}  // namespace tessera::training
