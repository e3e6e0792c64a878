#pragma once

#include <cstdint>
#include <optional>

#include <ATen/ATen.h>

namespace tessera::tasks {

// See CompleteRequest in tessera.proto.
struct TokenChoice {
  float temperature = 0;
  int64_t top_k = 0;
  float top_p = 1;
};

// logits: [1, vocabulary], fp32, on the CPU. Draws from `generator` as transformers' `generate`
// does. None if the logits are not finite.
std::optional<int64_t> DrawToken(const at::Tensor& logits, const TokenChoice& choice,
                                 at::Generator& generator);

}  // namespace tessera::tasks
