#include "worker/kernels/tuner.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

namespace tessera::kernels {
namespace {

// A line is a layer, a tab, a way and a full stop, without which it was cut short.
std::string LineFor(const std::string& layer, const std::string& way) {
  return layer + '\t' + way + '.';
}

std::string StoredWay(const std::filesystem::path& file, const std::string& layer,
                      const std::vector<Way>& ways) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(layer)) continue;
    for (const Way& way : ways) {
      if (line == LineFor(layer, way.name)) return way.name;
    }
  }
  return {};
}

}  // namespace

Tuner::Tuner(Options options) : options_(std::move(options)) {}

std::string Tuner::Choose(const std::string& layer, List list, Run run) {
  if (const auto known = choices_.find(layer); known != choices_.end()) return known->second.way;
  const std::vector<Way> ways = list();
  if (ways.size() == 1) return ways[0].name;
  Choice choice = {StoredWay(options_.file, layer, ways)};
  if (choice.way.empty()) {
    if (!options_.can_time()) return ways[0].name;
    options_.around_trials([&] { choice = Time(ways, run); });
    // Nothing ran, for want of memory. Another time may be better.
    if (choice.way.empty()) return ways[0].name;
    choice.way = Settle(layer, ways, choice.way);
  }
  return (choices_[layer] = std::move(choice)).way;
}

Tuner::Choice Tuner::Time(const std::vector<Way>& ways, Run run) const {
  Choice choice;
  double least = std::numeric_limits<double>::infinity();
  for (const Way& way : ways) {
    try {
      // The first run loads the kernel or builds the plan.
      if (!way.is_promising || !run(way.name)) continue;
      const double seconds = options_.seconds([&] { run(way.name); });
      choice.seconds.emplace_back(way.name, seconds);
      if (seconds >= least) continue;
      least = seconds;
      choice.way = way.name;
    } catch (const c10::OutOfMemoryError&) {
      choice.seconds.emplace_back(way.name, std::numeric_limits<double>::infinity());
    }
  }
  return choice;
}

std::string Tuner::Settle(const std::string& layer, const std::vector<Way>& ways,
                          const std::string& proposal) {
  std::error_code shows_below;
  std::filesystem::create_directories(options_.file.parent_path(), shows_below);
  const int file = open(options_.file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  const auto unlock = c10::make_scope_exit([file] { close(file); });
  if (file >= 0 && flock(file, LOCK_EX) == 0) {
    if (std::string way = StoredWay(options_.file, layer, ways); !way.empty()) return way;
    // The line break comes first, to end a line that was cut short.
    const std::string line = '\n' + LineFor(layer, proposal);
    if (write(file, line.data(), line.size()) == std::ssize(line)) return proposal;
  }
  if (!std::exchange(has_warned_, true)) {
    options_.warn("cannot keep the choice of kernels in " + options_.file.string() + " (" +
                  std::strerror(errno) +
                  "), so a restart times them again and may round differently; set TESSERA_CACHE "
                  "to a folder that can be written");
  }
  return proposal;
}

}  // namespace tessera::kernels
