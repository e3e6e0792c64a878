// The checks of the fused forms and the tuner's choices, one by one, for a report on them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "worker/engine/messages.h"

namespace tessera::tasks {
struct ModelSpec;
}

namespace tessera::engine {

// One layer, computed by a fused form and by the reference. They disagree unless
// `error <= tolerance`, and so also if `error` is NaN.
struct LayerCheck {
  std::string layer;
  double error;
  double tolerance;
  double fused_seconds;
  double reference_seconds;
};

struct MethodChoice {
  std::string layer;
  std::string chosen;
  std::vector<std::pair<std::string, double>> seconds;  // By method. Empty if read from disk.
};

// Never touches the device.
std::vector<std::string> FormsNeeded(const Setup& setup, const tasks::ModelSpec& model);

// Opens the device. Throws if the form fails to run.
std::vector<LayerCheck> MeasureForm(const std::string& form, const Setup& setup);

// The card and the libraries' versions. Opens the device.
std::string DescribeDevice(const Setup& setup);

// By this process so far.
std::vector<MethodChoice> ChoicesMade();

}  // namespace tessera::engine
