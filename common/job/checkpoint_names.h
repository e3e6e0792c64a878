// A web UI's names for checkpoints, as its clients and its recipes give them.
#pragma once

#include <string>
#include <vector>

#include "tessera/v1/tessera.pb.h"

namespace tessera {

// The models that a title such as "xl\Pony.safetensors [67ab2fd8ec]" fits best: one, unless it is
// unknown or ambiguous. The extension and the hash do not count, nor do leading folders that only
// one side has. Letter case only breaks a tie. A lone model is known by its file's name alone.
std::vector<std::string> CheckpointsNamed(const std::string& title, const v1::ModelList& models);

}  // namespace tessera
