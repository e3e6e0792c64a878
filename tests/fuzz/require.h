#pragma once

#include <cstdio>
#include <cstdlib>

// Aborts unless the condition holds, in any build type. libFuzzer then saves the input.
#define REQUIRE(condition) ::tessera::testing::Require(condition, #condition, __FILE__, __LINE__)

namespace tessera::testing {

inline void Require(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
  std::abort();
}

}  // namespace tessera::testing
