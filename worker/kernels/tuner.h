#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>

#include "worker/kernels/way.h"

namespace tessera::kernels {

// Picks among the ways to compute a layer. Use it from one thread.
class WayChooser {
 public:
  using List = c10::function_ref<std::vector<Way>()>;
  // Queues the layer in the named way, or returns false if that cannot be done.
  using Run = c10::function_ref<bool(const std::string&)>;

  virtual ~WayChooser() = default;
  // `layer` is one line that names all that the choice depends on. The list has the likeliest way
  // first, and the plain one last.
  virtual std::string Choose(const std::string& layer, List list, Run run) = 0;
};

// Takes each way of a layer in turn, for a check of them all.
class EveryWay final : public WayChooser {
 public:
  std::string Choose(const std::string& /*layer*/, List list, Run /*run*/) override {
    ways_ = list();
    return current();
  }

  std::string current() const { return turn_ < ways_.size() ? ways_[turn_].name : ""; }
  bool is_plain() const { return turn_ + 1 == ways_.size(); }
  // False after the last way, and for a layer that had no choice.
  bool Next() { return ++turn_ < ways_.size(); }
  void Rewind() { *this = EveryWay(); }

 private:
  std::vector<Way> ways_;
  size_t turn_ = 0;
};

// Takes the fastest way, and keeps it in a file that any number of processes share. Whichever
// writes a layer's choice first settles it for all, so that replicas and restarts round alike.
class Tuner final : public WayChooser {
 public:
  using Work = std::function<void()>;

  struct Options {
    std::filesystem::path file;
    // The device's time for one call of the work.
    std::function<double(const Work&)> seconds;
    // False while the device cannot be waited for. The likeliest way is then taken, for once.
    std::function<bool()> can_time = [] { return true; };
    std::function<void(const Work&)> around_trials = [](const Work& trials) { trials(); };
    std::function<void(const std::string&)> warn;
  };

  struct Choice {
    std::string way;
    std::vector<std::pair<std::string, double>> seconds;  // Empty if the file had it.
  };

  explicit Tuner(Options options);

  std::string Choose(const std::string& layer, List list, Run run) override;
  const std::map<std::string, Choice>& choices() const { return choices_; }

 private:
  Choice Time(const std::vector<Way>& ways, Run run) const;
  // The file's choice, which becomes `proposal` if it has none.
  std::string Settle(const std::string& layer, const std::vector<Way>& ways,
                     const std::string& proposal);

  Options options_;
  std::map<std::string, Choice> choices_;  // By layer.
  bool has_warned_ = false;
};

}  // namespace tessera::kernels
