// What can be told of a model without taking a device.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"
#include "common/topology/model_shape.h"

namespace tessera::engine {

// From the configuration files alone.
absl::StatusOr<ModelShape> DescribeShape(ModelFiles files);

// Checks every file, and returns what it found as lines for people. A LoRA that does not fit is
// one of the findings, since the server would start all the same.
absl::StatusOr<std::string> CheckModel(const ModelFiles& files, bool prefer_fp16);

}  // namespace tessera::engine
