#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <prometheus/family.h>

namespace tessera::server {

// The series with a `model` label. A folder's files may come and go without end, so only those of
// the first model and of the latest to be used are kept. Not thread-safe.
class ModelSeries {
 public:
  static constexpr size_t kMostModels = 256;

  bool Has(const std::string& model) const { return models_.contains(model); }

  // Starts the series if it is new. The reference lasts until a call for another model.
  template <typename Kind, typename... Arguments>
  Kind& Of(prometheus::Family<Kind>& family, const std::string& model, prometheus::Labels labels,
           const Arguments&... arguments) {
    labels["model"] = model;
    Kind& series = family.Add(labels, arguments...);
    Use(model).removals.try_emplace(&series, [&family, &series] { family.Remove(&series); });
    return series;
  }

 private:
  struct Model {
    bool is_first = false;
    uint64_t last_use = 0;
    std::map<const void*, std::function<void()>> removals;  // By series.
  };

  Model& Use(const std::string& name) {
    if (models_.size() == kMostModels && !Has(name)) {
      const auto oldest = std::ranges::min_element(models_, {}, [](const auto& entry) {
        return std::pair(entry.second.is_first, entry.second.last_use);
      });
      for (const auto& [series, remove] : oldest->second.removals) remove();
      models_.erase(oldest);
    }
    Model& model = models_.try_emplace(name, Model{.is_first = models_.empty()}).first->second;
    model.last_use = ++uses_;
    return model;
  }

  std::map<std::string, Model> models_;
  uint64_t uses_ = 0;
};

}  // namespace tessera::server
