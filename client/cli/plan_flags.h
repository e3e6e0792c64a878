#pragma once

#include <optional>

#include "client/cli/plan.h"
#include "common/base/installation.h"
#include "common/flags/layout_flags.h"
#include "common/flags/precision_flags.h"

namespace tessera::cli {

// The flags of `tessera plan`.
class PlanFlags {
 public:
  void AddTo(CLI::App& command);

  const PlanOptions& options() const { return options_; }

 private:
  PlanOptions options_ = {.files = {Installation::OfThisProgram().built_in_model()}};
  LayoutFlags layout_;
  PrecisionFlags precision_;
  std::optional<int> gpus_;
  std::optional<float> gigabytes_, link_, tflops_;
};

}  // namespace tessera::cli
