// The flags that name a model's files, for every program that opens one.
#pragma once

#include "common/flags/command_line.h"
#include "common/model_files/model_files.h"

namespace tessera {

// For a program that takes one model. `files.model` holds the default.
void AddModelFlags(CLI::App& app, ModelFiles& files);

// The same for a server and its workers, which also take --model again, and --model-dir.
void AddServedModelFlags(CLI::App& app, ModelFiles& files);

}  // namespace tessera
