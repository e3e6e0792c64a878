#include "worker/tasks/step_shares.h"

#include <array>
#include <charconv>

namespace tessera::tasks {

double AsTyped(float value) {
  std::array<char, 32> digits = {};
  std::to_chars(digits.begin(), digits.end() - 1, value);
  double typed = 0;
  std::from_chars(digits.begin(), digits.end(), typed);
  return typed;
}

std::pair<int, int> SteeredSteps(const v1::Control& control, int steps) {
  const auto share = [&](int step) { return static_cast<double>(step) / steps; };
  int first = 0;
  for (const double start = AsTyped(control.start()); first < steps && share(first) < start;)
    ++first;
  int end = steps;
  for (const double last = AsTyped(control.end()); end > first && share(end) > last;) --end;
  return {first, end};
}

}  // namespace tessera::tasks
