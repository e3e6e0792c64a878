// From the shares of a schedule that a request gives to whole steps.
#pragma once

#include <utility>

#include "tessera/v1/tessera.pb.h"

namespace tessera::tasks {

// The number that was typed: 0.7 and not 0.699999988, of which 10 steps would keep 6.
double AsTyped(float value);

// The first step that the control steers and the one after its last: those that lie wholly within
// its shares, as in diffusers. There may be none.
std::pair<int, int> SteeredSteps(const v1::Control& control, int steps);

}  // namespace tessera::tasks
