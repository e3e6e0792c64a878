// A server's models, as `tessera models` and `tessera status` print them.
#pragma once

#include <string>
#include <vector>

#include "client/cli/printing.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// "image", "video" or "text".
std::string TaskName(v1::Task task);

Json ModelsJson(const std::vector<v1::ModelStatus>& models);

// The first is the default. Why any has failed follows the table.
std::string ModelsTable(const std::vector<v1::ModelStatus>& models);

}  // namespace tessera::cli
