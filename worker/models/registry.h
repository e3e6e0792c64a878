#pragma once

#include <vector>

#include "worker/models/family.h"

namespace tessera::models {

std::vector<Family> Families();

}  // namespace tessera::models
