#pragma once

#include <cstdint>

namespace tessera::testing::simulator {

// The kernels and library calls that the process has issued.
inline int64_t launches = 0;
// While a stand-in for a library is at work, whose own calls of ATen are no launches.
inline bool is_in_library = false;

}  // namespace tessera::testing::simulator
