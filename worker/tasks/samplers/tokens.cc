#include "worker/tasks/samplers/tokens.h"

#include <cmath>
#include <limits>

namespace tessera::tasks {

std::optional<int64_t> DrawToken(const at::Tensor& logits, const TokenChoice& choice,
                                 at::Generator& generator) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  // A NaN counts as the largest.
  const auto [largest, likeliest] = logits.max(1);
  if (!std::isfinite(largest.item<float>())) return std::nullopt;
  // At a temperature of zero, or too near it to divide by.
  if (!std::isfinite(largest.item<float>() / choice.temperature)) return likeliest.item<int64_t>();

  at::Tensor scores = logits / choice.temperature;
  if (choice.top_k > 0 && choice.top_k < scores.size(1)) {
    scores.masked_fill_(scores < std::get<0>(scores.topk(choice.top_k)).slice(1, -1), kNever);
  }
  if (choice.top_p < 1) {
    const auto [rising, places] = scores.sort();
    const at::Tensor is_tail = rising.softmax(1).cumsum(1) <= 1 - choice.top_p;
    is_tail.select(1, -1).fill_(false);
    scores.masked_fill_(is_tail.scatter(1, places, is_tail), kNever);
  }
  return at::multinomial(scores.softmax(1), 1, /*replacement=*/false, generator).item<int64_t>();
}

}  // namespace tessera::tasks
