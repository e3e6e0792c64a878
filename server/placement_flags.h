#pragma once

#include <optional>
#include <string>

#include "common/flags/layout_flags.h"
#include "common/flags/precision_flags.h"
#include "server/options.h"

namespace tessera::server {

// The flags that say where the workers run, whose defaults depend on each other.
class PlacementFlags {
 public:
  void AddTo(CLI::App& app);
  // `cluster` must have its model and worker program. Throws CLI::ValidationError.
  void Apply(const Machine& machine, ClusterOptions& cluster) const;

 private:
  std::optional<DeviceKind> device_;
  std::optional<std::string> devices_;
  LayoutFlags layout_;
  PrecisionFlags precision_;
  std::optional<int> threads_;
};

}  // namespace tessera::server
